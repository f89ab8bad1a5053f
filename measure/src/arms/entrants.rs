//! Compiles an arm for a case. No tensor exists yet, and nothing is timed.

use super::foreign::Entries;
use super::object::Object;
use super::{Loaded, Timed, traffic};
use crate::boundary::BoundaryName;
use crate::bundle::artifact::Artifact;
use crate::bundle::records::{self, ArmKind};
use crate::error::refuse;
use crate::experiment::{Arm, Case, Peer, Subject};
use crate::peers::{self, EntryCall, Peers, Pointer};
use crate::{Compiler, Error, Job, Result};
use std::path::Path;
use tilex_runtime::Threads;

/// What an exported kernel is called.
pub const SYMBOL: &str = "kernel";

/// One rival for an arm's place. Most arms have only one.
pub struct Entrant {
    pub record: records::Arm,
    pub predicted_ns: Option<f64>,
    pub(super) program: Program,
}

pub enum Program {
    Object(Object),
    /// The record's code is a library with the C ABI.
    Exported,
    Foreign(Entries),
    Traffic,
    Python(Peer),
}

impl Entrant {
    pub(super) fn loaded<B>(&self, timed: impl Timed<B> + 'static) -> Loaded<B> {
        let (record, predicted_ns) = (self.record.clone(), self.predicted_ns);
        Loaded { record, predicted_ns, timed: Box::new(timed) }
    }

    fn new(arm: &Arm, kind: ArmKind, detail: &str, code: Artifact, program: Program) -> Self {
        let record = records::Arm {
            name: arm.name.clone(),
            kind,
            detail: detail.into(),
            backend: None,
            open: Vec::new(),
            code,
            plan: None,
            sources: Vec::new(),
            threads: 1,
            tasks: 1,
            notes: Vec::new(),
            candidates: Vec::new(),
        };
        Self { record, predicted_ns: None, program }
    }
}

pub fn entrants(
    arm: &Arm,
    case: &Case,
    boundary: BoundaryName,
    compiler: &dyn Compiler,
    peers: &mut Peers,
) -> Result<Vec<Entrant>> {
    let mut entrants: Vec<Entrant> = Vec::new();
    match &arm.subject {
        Subject::Tilex { plans, backend, threads, is_open } => {
            let settings = case.settings();
            // At the `host` boundary, Python passes only pointers and dims.
            let scalars = (case.signature.parameters.iter().zip(&case.scalars))
                .filter(|(_, scalar)| scalar.is_some() && boundary != BoundaryName::Host);
            let names = case.signature.dims.iter().map(|dim| &dim.name);
            let names = names.chain(scalars.map(|(parameter, _)| &parameter.name));
            let open = Vec::from_iter(names.filter(|_| *is_open).cloned());
            let bound = settings.iter().filter(|(name, _)| !open.contains(name));
            let mut job = Job {
                source: &case.source,
                set: bound.map(|(name, value)| (name.as_str(), value.as_str())).collect(),
                permuted: (case.tensors.iter().filter(|tensor| tensor.order.is_some()))
                    .map(|tensor| (tensor.name.as_str(), (&tensor.shape[..], tensor.strides())))
                    .collect(),
                plan: "",
                backend: backend.as_deref(),
                threads: threads.get(),
                symbol: (boundary == BoundaryName::Host).then_some(SYMBOL),
            };
            for plan in plans {
                job.plan = plan;
                let entrant = compiled(arm, case, &job, &open, *threads, compiler)?;
                if entrants.iter().all(|other| other.record.code != entrant.record.code) {
                    entrants.push(entrant);
                }
            }
        }
        Subject::Peers(wanted) => {
            for &peer in wanted {
                entrants.extend(of_peer(arm, case, peer, peers)?);
            }
        }
        Subject::Library { path, symbol } => {
            let library = path.canonicalize().map_err(Error::io("read", path))?;
            let code = archive(&library, "so")?;
            let tensors = case.tensors.iter().map(|tensor| tensor.name.clone());
            let arguments = tensors.map(|name| Pointer::Tensor { name, offset: 0 }).collect();
            let calls = vec![EntryCall { library, symbol: symbol.clone(), arguments }];
            let entries = Entries { preload: Vec::new(), scratch: Vec::new(), calls };
            entrants.push(Entrant::new(
                arm,
                ArmKind::Peer,
                symbol,
                code,
                Program::Foreign(entries),
            ));
        }
    }
    if boundary == BoundaryName::Host {
        peers.worker()?;
    }
    Ok(entrants)
}

fn compiled(
    arm: &Arm,
    case: &Case,
    job: &Job,
    open: &[String],
    threads: Threads,
    compiler: &dyn Compiler,
) -> Result<Entrant> {
    let compiled = compiler.compile(job)?;
    let code = Artifact::new(compiled.code, if job.symbol.is_some() { "so" } else { "o" });
    let (program, tasks) = match job.symbol {
        Some(_) => (Program::Exported, 1),
        None => {
            let is_open = !open.is_empty();
            let object = Object { code: code.clone(), phases: compiled.phases, is_open, threads };
            let tasks = object.tasks(case)?;
            (Program::Object(object), tasks)
        }
    };
    let detail = if job.plan.is_empty() { "the default plan" } else { job.plan };
    let entrant = Entrant::new(arm, ArmKind::Tilex, detail, code, program);
    let record = records::Arm {
        backend: Some(compiled.backend),
        open: open.to_vec(),
        plan: Some(Artifact::new(compiled.plan, "json")),
        sources: vec![Artifact::new(compiled.ir, "txt")],
        threads: threads.get().min(tasks),
        tasks,
        notes: compiled.notes,
        ..entrant.record
    };
    Ok(Entrant { record, predicted_ns: compiled.predicted_ns, program: entrant.program })
}

fn of_peer(arm: &Arm, case: &Case, peer: Peer, peers: &mut Peers) -> Result<Vec<Entrant>> {
    if peer == Peer::Traffic {
        let (code, detail) = (Artifact::new(traffic::SOURCE, "rs"), "moves the bytes");
        return Ok(vec![Entrant::new(arm, ArmKind::Traffic, detail, code, Program::Traffic)]);
    }
    let own =
        case.torch.as_ref().filter(|_| matches!(peer, Peer::Aten | Peer::Compile | Peer::Inductor));
    if case.operation.is_none() && own.is_none() {
        refuse!(
            "{} does not know what this kernel computes; give PyTorch a function with --torch, or in an \
             experiment file name the operation with `like`, as in like = \"rmsnorm\"",
            peer.name()
        );
    }
    if peer.boundary() == BoundaryName::Host {
        let mut scripts = Vec::from_iter(peers::scripts(peer));
        scripts.extend(own.map(|own| own.text.as_str()));
        let code = Artifact::new(scripts.join("\n\n"), "py");
        return Ok(vec![Entrant::new(arm, ArmKind::Peer, "", code, Program::Python(peer))]);
    }
    let manifest = peers.build(peer, case)?;
    let entrant = |candidate: peers::Candidate| {
        let libraries = candidate.calls.iter().map(|call| archive(&call.library, "so"));
        let mut files = libraries.collect::<Result<Vec<_>>>()?;
        files.push(archive(&candidate.source, "txt")?);
        let (preload, scratch) = (manifest.preload.clone(), candidate.scratch);
        let program = Program::Foreign(Entries { preload, scratch, calls: candidate.calls });
        let detail = format!("{}: {}", peer.name(), candidate.detail);
        let mut entrant = Entrant::new(arm, ArmKind::Peer, &detail, files.remove(0), program);
        (entrant.record.sources, entrant.record.notes) = (files, candidate.notes);
        Ok(entrant)
    };
    manifest.candidates.into_iter().map(entrant).collect()
}

fn archive(path: &Path, extension: &str) -> Result<Artifact> {
    if !path.metadata().is_ok_and(|about| about.is_file() && about.len() <= 256 << 20) {
        refuse!("{} is not a file of at most 256 MiB", path.display());
    }
    Ok(Artifact::new(std::fs::read(path).map_err(Error::io("read", path))?, extension))
}
