//! What the engine and the other processes of a cluster say to each other.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use serde::{Deserialize, Serialize};

use super::{Delivery, Input, Outcome, StateSize};
use crate::plan::{Plan, RelationId};
use crate::wire::Blob;
use crate::{Changes, Times, Weight};

/// Carries whole messages both ways, in order, and never makes a sender wait.
pub struct Link {
    pub outbox: Sender<Vec<u8>>,
    pub inbox: Receiver<Vec<u8>>,
}

/// Names a call that awaits its answer, or something that a member keeps for the engine.
pub(super) type Ticket = u64;

#[derive(Serialize, Deserialize)]
pub(super) enum ToMember {
    Order(Order),
    /// Its rows are kept under the ticket of its call.
    Errand(Ticket, Blob),
    Fetch {
        call: Ticket,
        rows: Selection,
    },
    /// Starts to read frozen state. The reading is kept under a ticket of its own.
    Read {
        state: Ticket,
        reading: Ticket,
    },
    /// Asks for the next portion, which is empty at the end.
    Next {
        call: Ticket,
        reading: Ticket,
    },
    Release(Ticket),
}

/// Every process gets the same orders in the same sequence, as timely requires. The last four have a report.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Create(RelationId, Arc<Plan>, Delivery),
    Remove(RelationId),
    Rename(RelationId, RelationId),
    Resume(RelationId, Arc<Times>),
    Run {
        levels: Arc<Vec<Vec<RelationId>>>,
        inputs: Vec<Input>,
        held: Vec<(RelationId, Selection)>,
        times: Arc<Times>,
    },
    /// What is frozen is kept under tickets from this one on, one for each relation.
    Save(Arc<[RelationId]>, Ticket),
    Load(RelationId, Portion),
    Measure,
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromMember {
    Report(Report),
    Answer(Ticket, Blob),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Ran(Vec<Outcome>),
    /// The relations whose state has changed, with their tickets.
    Saved(Vec<(RelationId, Ticket)>),
    Loaded,
    Measured(Vec<StateSize>),
}

/// Some of the rows of an errand.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Selection {
    pub errand: Ticket,
    pub left_out: Vec<usize>,
}

impl Selection {
    pub fn of(&self, rows: &Changes) -> Vec<Changes> {
        rows.without(&self.left_out).even_chunks().collect()
    }
}

/// Records of state, one after another.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Portion(pub Blob);

impl Portion {
    pub fn push(&mut self, record: &[u8], weight: Weight) {
        let bytes = &mut self.0.0;
        *bytes = postcard::to_extend(&(weight, record.len()), std::mem::take(bytes)).expect("they are numbers");
        bytes.extend_from_slice(record);
    }

    pub fn records(&self) -> impl Iterator<Item = (&[u8], Weight)> {
        let mut rest = &self.0.0[..];
        std::iter::from_fn(move || {
            let ((weight, len), after): ((Weight, usize), _) = postcard::take_from_bytes(rest).ok()?;
            let record;
            (record, rest) = after.split_at(len);
            Some((record, weight))
        })
    }
}
