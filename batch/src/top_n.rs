//! `LIMIT`, `OFFSET`, and the first rows of each partition.

use std::sync::Arc;

use arrow::array::Int64Array;
use millrace_incremental::Changes;
use millrace_incremental::plan::{Ranking, TopN};
use millrace_scalar::SqlType;

use crate::{Batches, Context, keys, sort, stream};

/// Above this many rows, a full sort is cheaper than a heap.
const MAX_HEAP_ROWS: u64 = 100_000;

pub(crate) fn top_n(input: Batches, types: &[SqlType], spec: &TopN, context: &Context) -> Batches {
    if spec.limit == Some(0) {
        return stream::of(Vec::new());
    }
    let last_rank = spec.limit.map_or(u64::MAX, |limit| limit.saturating_add(spec.offset));
    let counts_rows = spec.partition.is_empty() && spec.ranking == Ranking::RowNumber;
    // A `LIMIT` with no order may give any rows, so it takes the first that come and stops reading.
    let mut rows = if counts_rows && spec.order.is_empty() && !spec.with_rank {
        input
    } else {
        let fetch = (counts_rows && last_rank <= MAX_HEAP_ROWS).then_some(last_rank as usize);
        sort::sort(input, types, keys::partitioned(&spec.partition, &spec.order), fetch, context)
    };
    let mut ranker = Ranker { spec: spec.clone(), last_rank, partition: Vec::new(), peers: None, row: 0, rank: 0 };
    stream::from_fn(move || {
        if ranker.is_done() {
            return Ok(None);
        }
        Ok(rows.next().transpose()?.map(|batch| ranker.keep(&batch)))
    })
}

/// Ranks sorted rows, and remembers where the last batch left off.
struct Ranker {
    spec: TopN,
    last_rank: u64,
    partition: Vec<u8>,
    peers: Option<Vec<u8>>,
    row: u64,
    rank: u64,
}

impl Ranker {
    fn is_done(&self) -> bool {
        let least_next_rank = self.rank + u64::from(self.spec.ranking == Ranking::RowNumber);
        self.spec.partition.is_empty() && least_next_rank > self.last_rank
    }

    fn keep(&mut self, batch: &Changes) -> Changes {
        let partitions = keys::equality(batch, self.spec.partition.iter().copied());
        let peers = keys::ordering(batch, &self.spec.order, []);
        let (mut kept, mut ranks) = (Vec::new(), Vec::new());
        for (index, (partition, peers)) in partitions.iter().zip(peers.iter()).enumerate() {
            self.advance(partition, peers);
            if self.row > self.spec.offset && self.rank <= self.last_rank {
                kept.push(index as u32);
                ranks.push(self.rank as i64);
            }
        }
        let kept = batch.take(kept);
        if !self.spec.with_rank {
            return kept;
        }
        kept.with_columns([kept.columns(), &[Arc::new(Int64Array::from(ranks))]].concat())
    }

    fn advance(&mut self, partition: &[u8], peers: &[u8]) {
        if partition != self.partition {
            partition.clone_into(&mut self.partition);
            (self.peers, self.row, self.rank) = (None, 0, 0);
        }
        self.row += 1;
        if self.spec.ranking == Ranking::RowNumber {
            self.rank = self.row;
        } else if self.peers.as_deref() != Some(peers) {
            peers.clone_into(self.peers.get_or_insert_default());
            self.rank = if self.spec.ranking == Ranking::Rank { self.row } else { self.rank + 1 };
        }
    }
}
