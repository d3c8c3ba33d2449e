use std::collections::BTreeMap;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::Weight;

type Model = BTreeMap<Vec<u8>, Weight>;

struct FullDisk;

impl Scratch for FullDisk {
    fn create(&self) -> io::Result<Box<dyn ScratchFile>> {
        Err(io::ErrorKind::StorageFull.into())
    }
}

fn read(runs: &Runs, start: &[u8]) -> Model {
    let mut sum = runs.seek(start);
    std::iter::from_fn(|| sum.next_entry().map(|entry| (entry.bytes.to_vec(), entry.weight))).collect()
}

#[test]
fn runs_read_like_the_sum_of_what_was_pushed() {
    for (seed, scratch) in [Arc::new(InMemory) as Arc<dyn Scratch>, Arc::new(FullDisk)].into_iter().enumerate() {
        let random = &mut StdRng::seed_from_u64(seed as u64);
        let (mut runs, mut model, mut found) = (Runs::default(), Model::new(), Entries::default());
        for _ in 0..30 {
            let mut change = Model::new();
            for _ in 0..random.random_range(0..900) {
                let row = vec![random.random_range(0..3); [0, 1, 2, 200][random.random_range(0..4)]];
                let bytes = [&[random.random_range(0..200)], &row[..]].concat();
                change.insert(bytes.clone(), model.get(&bytes).map_or(random.random_range(1..300), |weight| -weight));
            }
            let before = runs.clone();
            runs.push(&scratch, 200, change.iter().map(|(bytes, &weight)| Entry { bytes, key_len: 1, weight }));
            runs.tidy();
            change.iter().for_each(|(bytes, weight)| *model.entry(bytes.clone()).or_default() += weight);
            model.retain(|_, weight| *weight != 0);

            let key = [random.random_range(0..210)];
            assert_eq!(read(&runs, &key), model.clone().split_off(&key[..]));
            runs.find(&key, &key, &mut found);
            let expected = model.iter().filter(|(bytes, _)| bytes[0] == key[0]);
            assert!(
                found.iter().map(|it| (it.bytes, it.weight)).eq(expected.map(|(bytes, &weight)| (&bytes[..], weight)))
            );
            let mut difference = runs.clone();
            difference.add(&before, -1);
            assert_eq!(read(&difference, &[]), change);
        }
    }
}
