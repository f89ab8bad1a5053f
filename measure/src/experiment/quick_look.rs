//! Writes the experiment that a kernel on the command line stands for.

use super::syntax::{Arm, Cases, File, Peer, VERSION};
use super::{ARMS_LIMIT, Experiment, Selection, is_plan_file};
use crate::boundary::BoundaryName;
use crate::error::{list, refuse};
use crate::fill::Text;
use crate::{Compiler, Error, Result};
use serde::de::DeserializeOwned;
use std::path::Path;

const FACTORS: &[(&str, &[&str])] = &[
    ("distribution", &["program", "local"]),
    ("layout", &["aos", "soa"]),
    ("materialise", &["snapshot", "stream"]),
    ("local_lanes", &["1", "2", "4", "8"]),
    ("width", &["4", "8", "16"]),
    ("unroll", &["1", "2", "4", "8"]),
    ("backend", &["llvm", "cranelift"]),
    ("threads", &["1", "2"]),
];

/// One kernel at one shape. The first arm has what is given here, and is the baseline.
#[derive(Clone, Debug, Default)]
pub struct QuickLook {
    pub kernel: String,
    pub set: Vec<(String, String)>,
    /// Whether to leave the values in `set` open, as a shape's first call does.
    pub is_open: bool,
    pub plan: Option<String>,
    pub backend: Option<String>,
    pub threads: Option<usize>,
    pub boundary: Option<String>,
    /// Factors. There is an arm for each combination of their values.
    pub vary: Vec<String>,
    /// Peers.
    pub against: Vec<String>,
    /// As a case has it. Alone, it stands for the peers `aten` and `compile`.
    pub torch: Option<String>,
}

impl QuickLook {
    /// What can be varied.
    pub fn factors() -> impl Iterator<Item = &'static str> {
        FACTORS.iter().map(|&(name, _)| name)
    }

    pub fn experiment(&self, selection: &Selection, compiler: &dyn Compiler) -> Result<Experiment> {
        let mut peers: Vec<Peer> =
            self.against.iter().map(|peer| named(peer)).collect::<Result<_>>()?;
        if peers.is_empty() && self.torch.is_some() {
            peers = vec![Peer::Aten, Peer::Compile];
        }
        let boundary = self.boundary.as_deref().map(named::<BoundaryName>).transpose()?;
        let peer_arm =
            |&peer: &Peer| Arm { name: peer.name(), peers: Some(vec![peer]), ..<_>::default() };
        let (plan, backend) = (self.plan.clone(), self.backend.clone());
        let (name, open) =
            (if self.is_open { "open" } else { "default" }.into(), Some(self.is_open));
        let baseline = Arm { name, plan, backend, open, ..Arm::default() };
        let varied = self.varied(&baseline)?;
        let against_baseline = varied.iter().map(|arm| [arm.name.clone(), baseline.name.clone()]);
        let against_peers = peers.iter().map(|peer| [baseline.name.clone(), peer.name()]);
        let set = self.set.iter().map(|(name, value)| (name.clone(), Text::of(value))).collect();
        let file = File {
            version: VERSION,
            boundary: boundary.or(peers.first().map(|peer| peer.boundary())).unwrap_or_default(),
            threads: self.threads,
            comparisons: against_baseline.chain(against_peers).collect(),
            arm: [baseline].into_iter().chain(varied).chain(peers.iter().map(peer_arm)).collect(),
            case: vec![Cases {
                kernel: self.kernel.clone(),
                set,
                torch: self.torch.clone(),
                ..Cases::default()
            }],
            ..File::default()
        };
        let text = toml::to_string(&file).expect("an experiment's tables have string keys");
        Experiment::parse(&self.kernel, text, Path::new(""), selection, compiler)
    }

    fn varied(&self, baseline: &Arm) -> Result<Vec<Arm>> {
        if self.vary.is_empty() {
            return Ok(Vec::new());
        }
        let mut arms = vec![Arm { name: String::new(), ..baseline.clone() }];
        for (at, factor) in self.vary.iter().enumerate() {
            let Some((_, values)) = FACTORS.iter().find(|(name, _)| name == factor) else {
                let names = list(Self::factors());
                refuse!("cannot vary `{factor}`; the factors are {names}");
            };
            if self.plan.as_deref().is_some_and(is_plan_file)
                && !matches!(factor.as_str(), "backend" | "threads")
            {
                refuse!("cannot vary `{factor}`, which the plan file fixes; leave out --plan");
            }
            if self.vary[..at].contains(factor) {
                continue;
            }
            let settle = |arm| values.iter().map(move |value| with(arm, factor, value));
            arms = arms.iter().flat_map(settle).collect();
        }
        // Factors can contradict each other, as `width=4` does `local_lanes=8`.
        arms.retain(|arm| !is_contradictory(&arm.name));
        if arms.len() >= ARMS_LIMIT {
            refuse!("those factors make {} arms, past the limit; vary fewer", arms.len());
        }
        Ok(arms)
    }
}

fn with(arm: &Arm, factor: &str, value: &str) -> Arm {
    let append = |list: &str| format!("{list},{factor}={value}").trim_start_matches(',').to_owned();
    let mut arm = Arm { name: append(&arm.name), ..arm.clone() };
    match factor {
        "backend" => arm.backend = Some(value.into()),
        "threads" => arm.threads = value.parse().ok(),
        _ => arm.plan = Some(append(arm.plan.as_deref().unwrap_or_default())),
    }
    arm
}

fn is_contradictory(factors: &str) -> bool {
    let has = |setting| factors.split(',').any(|each| each == setting);
    let shares_lanes = factors.contains("local_lanes") && !has("local_lanes=1");
    has("distribution=program") && shares_lanes
        || has("distribution=local") && has("local_lanes=1")
        || has("width=4") && has("local_lanes=8")
}

/// The variant that an experiment file spells as `word`.
fn named<T: DeserializeOwned>(word: &str) -> Result<T> {
    serde_json::from_value(word.into()).map_err(|error| Error(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_file_leaves_only_the_back_end_and_the_threads_to_vary() {
        let vary = |factor: &str| {
            let (plan, vary) = (Some("p.json".into()), vec![factor.into()]);
            QuickLook { plan, vary, ..QuickLook::default() }.varied(&Arm::default())
        };
        assert!(vary("layout").unwrap_err().0.contains("the plan file fixes"));
        assert!(vary("backend").is_ok() && vary("threads").is_ok());
    }
}
