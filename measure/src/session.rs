//! Takes an experiment from compilation to a finished bundle.

use crate::arena::{Arena, GUARDS};
use crate::arms::{Bench, Entrant, Load, Loaded, entrants};
use crate::boundary::{BoundaryName, Host, Native, Pace, Runtime};
use crate::bundle::artifact::Artifact;
use crate::bundle::records::{self, ArmKind, Protocol, Visit};
use crate::bundle::{machine, summary};
use crate::error::refuse;
use crate::experiment::{Case, Tensor};
use crate::peers::Peers;
use crate::report::printable;
use crate::visit::Visitor;
use crate::{Bundle, Compiler, Error, Experiment, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// An experiment with every arm compiled, so that no compiler runs between visits.
pub struct Session {
    experiment: Experiment,
    /// By case, then by arm.
    entrants: Vec<Vec<Vec<Entrant>>>,
    peers: Peers,
}

impl Session {
    pub fn prepare(experiment: Experiment, compiler: &dyn Compiler) -> Result<Self> {
        let Experiment { cases, arms, boundary, .. } = &experiment;
        let (mut peers, mut all) = (Peers::default(), Vec::new());
        let progress = progress("compiling", cases.len());
        for case in cases {
            progress.set_message(printable(&case.name));
            let compile = |arm: &crate::experiment::Arm| {
                entrants(arm, case, *boundary, compiler, &mut peers).map_err(blame(case, &arm.name))
            };
            all.push(arms.iter().map(compile).collect::<Result<_>>()?);
            progress.inc(1);
        }
        Ok(Self { experiment, entrants: all, peers })
    }

    pub fn run(self) -> Result<Bundle> {
        match self.experiment.boundary {
            BoundaryName::Runtime => self.run_at::<Runtime>(),
            BoundaryName::Native => self.run_at::<Native>(),
            BoundaryName::Host => self.run_at::<Host>(),
        }
    }

    fn run_at<B: Load>(self) -> Result<Bundle> {
        let Self { experiment, entrants, mut peers } = self;
        let mut versions = machine::versions()?;
        let Experiment { pace, repeats, .. } = experiment;
        let orders = B::NAME.orders(experiment.arms.len());
        let rounds = Vec::from_iter(orders.iter().cycle().take(repeats * orders.len()));
        let progress = progress("measuring", entrants.len() * rounds.len() * experiment.arms.len());
        let (mut cases, mut visits) = (Vec::new(), Vec::new());

        for (case, entrants) in experiment.cases.iter().zip(entrants) {
            progress.set_message(printable(&case.name));
            let mut visitor =
                set_up::<B>(case, &mut peers, pace).map_err(|error| error.within(&case.name))?;
            let settle = |rivals: &Vec<Entrant>| {
                settle::<B>(&mut visitor, rivals).map_err(blame(case, &rivals[0].record.name))
            };
            let mut arms = entrants.iter().map(settle).collect::<Result<Vec<_>>>()?;
            let mut first_of_tilex = None;
            for (round, order) in rounds.iter().enumerate() {
                for &arm in *order {
                    let arm = &mut arms[arm];
                    let visit = visitor.visit(arm, round).map_err(blame(case, &arm.record.name))?;
                    if arm.record.kind == ArmKind::Tilex {
                        require_same_bits(first_of_tilex.get_or_insert(visit.clone()), &visit)?;
                    }
                    visits.push(visit);
                    progress.inc(1);
                }
            }
            let arms = arms.into_iter().map(|arm| arm.record).collect();
            cases.push(records::Case::new(
                case,
                &visitor.oracle,
                &visitor.input_fingerprints,
                arms,
            ));
        }

        let logs = Vec::from_iter(peers.log().map(|log| Artifact::new(log, "log")));
        versions.append(&mut peers.versions);
        let standard = pace == B::NAME.standard_pace();
        let experiment = records::Experiment {
            version: records::VERSION,
            name: experiment.name,
            definition: Artifact::new(experiment.definition, "toml"),
            boundary: B::NAME,
            protocol: Protocol { standard, pace, guards: GUARDS, repeats },
            machine: machine::describe(),
            versions,
            logs,
            arms: experiment.arms.into_iter().map(|arm| arm.name).collect(),
            comparisons: experiment.comparisons,
            cases,
            omitted: experiment.omitted,
        };
        let summary = summary::summarise::<B>(&experiment, &visits);
        Ok(Bundle { experiment, visits, summary })
    }
}

fn set_up<'a, B: Load>(case: &'a Case, peers: &'a mut Peers, pace: Pace) -> Result<Visitor<'a>> {
    let sizes = case.tensors.iter().map(Tensor::bytes);
    let mut bench = Bench { case, arena: Arena::new(sizes, B::NAME == BoundaryName::Host)?, peers };
    B::begin(&mut bench)?;
    Visitor::new(bench, pace)
}

fn settle<B: Load>(visitor: &mut Visitor, entrants: &[Entrant]) -> Result<Loaded<B>> {
    let mut rivals = Vec::new();
    for entrant in entrants {
        rivals.extend(B::load(entrant, &mut visitor.bench, &visitor.oracle.touched)?);
    }
    visitor.pilot(rivals)
}

fn require_same_bits(first: &Visit, visit: &Visit) -> Result<()> {
    if first.outputs != visit.outputs {
        refuse!(
            "{}: the arms `{}` and `{}` gave different bits, which no plan or back end may cause; \
             this is a bug in tilex",
            visit.case,
            first.arm,
            visit.arm
        );
    }
    Ok(())
}

fn blame(case: &Case, arm: &str) -> impl FnOnce(Error) -> Error + use<> {
    let place = format!("{}, arm `{arm}`", case.name);
    move |error| error.within(place)
}

/// It is drawn only on a terminal, and only between visits.
fn progress(activity: &'static str, steps: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{prefix} [{bar:24}] {pos}/{len}, {eta} left  {wide_msg}");
    ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is well formed").progress_chars("=> "))
        .with_prefix(activity)
        .with_finish(ProgressFinish::AndClear)
}
