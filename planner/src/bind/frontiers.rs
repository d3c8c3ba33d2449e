//! Which columns of a stored relation a watermark or the clock bounds.

use millrace_incremental::plan::{ColumnFrontier, Frontier};

use super::Binder;
use crate::catalog::{Kind, Relation, WatermarkRule};

fn watermark(relation: &Relation) -> Option<&WatermarkRule> {
    match &relation.kind {
        Kind::Table(table) => table.watermark.as_ref(),
        Kind::Source(source) => source.watermark.as_ref(),
        _ => None,
    }
}

pub(super) fn frontiers(relation: &Relation) -> Vec<ColumnFrontier> {
    if let Kind::MaterializedView(view) = &relation.kind {
        return view.plan.result().facts.frontiers.clone();
    }
    let own = |watermark: &WatermarkRule| ColumnFrontier {
        column: watermark.column,
        frontier: Frontier::Relation(relation.id),
    };
    let proctime = match &relation.kind {
        Kind::Table(table) => table.proctime,
        Kind::Source(source) => source.proctime,
        _ => None,
    };
    let clock = proctime.map(|column| ColumnFrontier { column, frontier: Frontier::Clock });
    watermark(relation).map(own).into_iter().chain(clock).collect()
}

impl Binder<'_> {
    pub(super) fn allows_lateness(&self, frontiers: &[ColumnFrontier]) -> bool {
        let mut allows = false;
        for bound in frontiers {
            bound.frontier.for_each_leaf(&mut |leaf| {
                if let Frontier::Relation(id) = leaf
                    && let Some(relation) = self.context.catalog.get(*id)
                {
                    allows |= watermark(&relation).is_some_and(|watermark| watermark.allowed_lateness > 0);
                }
            });
        }
        allows
    }
}
