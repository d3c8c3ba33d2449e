//! Which rows a partition's changes can reach.
//!
//! Between two changed rows lies a *stretch* of rows that both versions of the partition have. Ranks
//! and the ends of frames only grow along a partition, so the two outer rows of any run within a
//! stretch can show that all of the run keeps its results. The search starts from a stretch's ends,
//! which is where results change if only a few do.

use std::ops::Range;

use super::{Call, Functions, Partition, Site};
use crate::Weight;
use crate::plan::{FrameExclusion, Ranking, WindowFunction};
use crate::state::Bytes;

/// A run this short costs less to evaluate than to examine.
const SHORT_RUN: Weight = if cfg!(test) { 0 } else { 8 };

/// The positions to evaluate in the old version and in the new one. `changed` is sorted.
pub(super) fn reached<'a>(
    functions: &Functions,
    versions: [&Partition; 2],
    changed: impl Iterator<Item = &'a Bytes>,
) -> [Vec<Range<Weight>>; 2] {
    let totals = versions.map(|version| version.rows.total());
    if totals.contains(&0) {
        return totals.map(|total| Vec::from_iter(Some(0..total)));
    }
    let mut reached = [Vec::new(), Vec::new()];
    let mut starts = [0, 0];
    let changed = changed.map(|entry| versions.map(|version| version.rows.range_of(entry)));
    for copies in changed.chain([totals.map(|total| total..total)]) {
        let stretch = Stretch { functions, versions, starts, len: copies[0].start - starts[0] };
        let runs = stretch.reached();
        for (version, ranges) in reached.iter_mut().enumerate() {
            let in_stretch = runs.iter().map(|run| starts[version] + run.start..starts[version] + run.end);
            for range in in_stretch.chain([copies[version].clone()]) {
                match ranges.last_mut() {
                    Some(Range { end, .. }) if *end == range.start => *end = range.end,
                    _ => ranges.push(range),
                }
            }
        }
        starts = copies.map(|copies| copies.end);
    }
    reached
}

struct Stretch<'a> {
    functions: &'a Functions,
    versions: [&'a Partition; 2],
    /// Its first position in each version.
    starts: [Weight; 2],
    len: Weight,
}

/// Something about the first and last rows of a run: `[[old first, old last], [new first, new last]]`.
type Ends<T> = [[T; 2]; 2];

fn map_ends<T: Copy, U>(ends: Ends<T>, map: impl Fn(T) -> U) -> Ends<U> {
    ends.map(|version| version.map(&map))
}

/// The same for both rows in each version, and so for all between them.
fn is_pinned(positions: Ends<Weight>) -> bool {
    positions.iter().all(|[first, last]| first == last)
}

impl Stretch<'_> {
    /// The runs, counted from the stretch's start, whose results may differ.
    fn reached(&self) -> Vec<Range<Weight>> {
        let mut margin = 0;
        while self.len - 2 * margin > SHORT_RUN && !self.keeps_results(margin..self.len - margin) {
            margin = (2 * margin).max(1);
        }
        let mut runs = Vec::new();
        if self.len - 2 * margin > SHORT_RUN {
            self.bisect(0..margin, &mut runs);
            self.bisect(self.len - margin..self.len, &mut runs);
        } else {
            self.bisect(0..self.len, &mut runs);
        }
        runs
    }

    fn bisect(&self, run: Range<Weight>, runs: &mut Vec<Range<Weight>>) {
        if run.end - run.start <= (4 * SHORT_RUN).max(1) {
            runs.push(run);
        } else if !self.keeps_results(run.clone()) {
            let middle = run.start.midpoint(run.end);
            self.bisect(run.start..middle, runs);
            self.bisect(middle..run.end, runs);
        }
    }

    /// True only if every row of the run has the same results in both versions.
    fn keeps_results(&self, run: Range<Weight>) -> bool {
        let sites = [0, 1].map(|version| {
            let partition = self.versions[version];
            [run.start, run.end - 1].map(|offset| {
                let position = self.starts[version] + offset;
                Site { partition, position, entry: partition.rows.at(position).expect("within the stretch") }
            })
        });
        self.functions.calls.iter().all(|call| self.keeps_result(call, sites))
    }

    fn keeps_result(&self, call: &Call, sites: Ends<Site<'_>>) -> bool {
        let same = |measure: &dyn Fn(Site<'_>) -> i64| sites[0].map(measure) == sites[1].map(measure);
        let same_total = same(&|site| site.total());
        match call.spec.function {
            WindowFunction::Rank(ranking) => same(&|site| site.rank(ranking)),
            WindowFunction::PercentRank => same_total && same(&|site| site.rank(Ranking::Rank)),
            WindowFunction::CumeDist => same_total && same(&|site| site.peers().end),
            WindowFunction::Ntile(buckets) => {
                let in_one_bucket = is_pinned(map_ends(sites, |site| site.bucket(buckets)));
                same_total && same(&|site| site.position) || in_one_bucket && same(&|site| site.bucket(buckets))
            }
            WindowFunction::Shift(offset) => {
                self.is_settled(map_ends(sites, |site| site.position.saturating_add(offset)), self.len - 1)
            }
            _ => self.keeps_framed_result(call, sites),
        }
    }

    fn keeps_framed_result(&self, call: &Call, sites: Ends<Site<'_>>) -> bool {
        let mut errors = [const { None }; 4];
        let frames = self.functions.frames(call, sites.as_flattened(), &mut errors);
        let starts = map_ends([[0, 1], [2, 3]], |site| frames[site].start);
        let ends = map_ends([[0, 1], [2, 3]], |site| frames[site].end);
        let [start_settled, end_settled] = [starts, ends].map(|bound| self.is_settled(bound, self.len));
        if errors.iter().any(Option::is_some) {
            return false;
        }
        if start_settled && end_settled {
            return true;
        }
        // Every frame of the run holds this core, and beside it only rows that both versions share.
        let cores = [0, 1].map(|version| starts[version][1]..ends[version][0]);
        let has_core = (start_settled || is_pinned(starts)) && (end_settled || is_pinned(ends));
        let least_rows = cores.iter().map(|core| core.end - core.start).min().unwrap_or(0);
        if call.spec.frame.exclusion != FrameExclusion::NoOthers || !has_core || least_rows < 0 {
            return false;
        }
        match (&call.spec.function, call.fold) {
            (&WindowFunction::NthValue(place), _) => {
                place <= least_rows as u64
                    && self.picks_same(call, map_ends(starts, |start| start + place as Weight - 1))
            }
            (WindowFunction::LastValue, _) => least_rows > 0 && self.picks_same(call, map_ends(ends, |end| end - 1)),
            (_, Some(fold)) => {
                let [old, new] =
                    [0, 1].map(|version| self.versions[version].rows.summary(cores[version].clone(), self.functions));
                old[fold].is_interchangeable(&new[fold])
            }
            _ => false,
        }
    }

    /// Whether positions lie at the same places in both versions, from the stretch's start to `last`.
    fn is_settled(&self, positions: Ends<Weight>, last: Weight) -> bool {
        let [old, new] = [0, 1].map(|version| positions[version].map(|at| at.saturating_sub(self.starts[version])));
        old == new && old.iter().all(|offset| (0..=last).contains(offset))
    }

    /// Whether the rows at these positions have the same argument in both versions.
    fn picks_same(&self, call: &Call, positions: Ends<Weight>) -> bool {
        let picked = [0, 1].into_iter().filter_map(|version| self.versions[version].rows.at(positions[version][0]));
        self.is_settled(positions, self.len - 1)
            || is_pinned(positions) && {
                let values = self.functions.sorter.decode(picked).swap_remove(call.spec.args[0]);
                let values = millrace_scalar::row::Rows::exact([&values], 2);
                values.row(0) == values.row(1)
            }
    }
}
