//! The plans and thread counts that the tests force.

use std::fmt::Debug;
use tilex::{Kernel, Options, Source};

#[derive(Clone, Debug)]
pub struct Variant {
    pub plan: String,
    pub threads: usize,
}

impl Variant {
    pub fn options(&self) -> Options {
        Options::new().plan(&self.plan).threads(self.threads)
    }

    pub fn kernel(&self, source: &Source) -> Kernel {
        Kernel::new(source, &self.options()).unwrap()
    }
}

pub fn is_full_run() -> bool {
    std::env::var_os("TILEX_TEST_FULL").is_some_and(|value| value != "0")
}

/// The planner's own choice, then every packet with both layouts and both materialisations.
/// Thread counts and grains take turns, starting from `turn`.
pub fn every_variant(turn: usize) -> Vec<Variant> {
    const WIDTHS: [usize; 5] = [1, 2, 4, 8, 16];
    const THREADING: [(usize, &str); 7] = [
        (1, ""),
        (2, ",grain=1"),
        (3, ""),
        (1, ",grain=1"),
        (2, ""),
        (3, ",grain=1"),
        (2, ",grain=5"),
    ];
    let mut variants = vec![Variant { plan: String::new(), threads: 2 }];
    for width in WIDTHS {
        for lanes in WIDTHS.into_iter().filter(|&lanes| lanes <= width) {
            for layout in ["aos", "soa"] {
                for materialise in ["snapshot", "stream"] {
                    let (threads, grain) = THREADING[(turn + variants.len()) % THREADING.len()];
                    let plan = format!(
                        "width={width},local_lanes={lanes},layout={layout},\
                         materialise={materialise}{grain}"
                    );
                    variants.push(Variant { plan, threads });
                }
            }
        }
    }
    variants
}

/// The planner's own choice, and one plan of each distribution.
pub fn contrasting_variants() -> Vec<Variant> {
    if is_full_run() {
        return every_variant(0);
    }
    let variants = [
        ("", 2),
        ("width=1", 1),
        ("width=8,local_lanes=1,layout=soa,materialise=snapshot,grain=1", 3),
        ("width=16,local_lanes=16,materialise=stream,grain=1", 2),
        ("width=8,local_lanes=2,layout=aos,materialise=snapshot", 1),
    ];
    variants.map(|(plan, threads)| Variant { plan: plan.into(), threads }).into()
}

/// Goes on after a failure, since which plans fail says much about the cause.
#[track_caller]
pub fn for_each<T: Debug>(
    items: impl IntoIterator<Item = T>,
    mut check: impl FnMut(&T) -> Result<(), String>,
) {
    let failure = |item| check(&item).err().map(|complaint| format!("{item:?}: {complaint}"));
    let failures = Vec::from_iter(items.into_iter().filter_map(failure));
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}
