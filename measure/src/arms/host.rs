//! The `host` boundary: the peers' Python maps the tensors, and calls and times every arm.

use super::entrants::{Program, SYMBOL};
use super::{Bench, Entrant, Load, Loaded, Timed};
use crate::Result;
use crate::boundary::Host;
use crate::peers;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::Path;

/// Python's number for an arm.
struct Remote(usize);

impl Load for Host {
    fn begin(bench: &mut Bench) -> Result<()> {
        let (path, offsets) = bench.arena.sharing().expect("this boundary's arena is shared");
        let (case, path) = (peers::describe(bench.case), path.to_string_lossy());
        let request = json!({"do": "share", "case": case, "path": path, "offsets": offsets});
        bench.peers.worker()?.ask::<IgnoredAny>(&request).map(drop)
    }

    fn load(entrant: &Entrant, bench: &mut Bench, _: &[usize]) -> Result<Vec<Loaded<Self>>> {
        #[derive(Deserialize)]
        struct Added {
            first: usize,
            details: Vec<String>,
            versions: BTreeMap<String, String>,
        }
        let dims = if entrant.record.open.is_empty() { &[] } else { &bench.case.dims[..] };
        let library = |path: &Path, symbol: &str, is_tilex: bool| {
            let path = path.to_string_lossy();
            json!({"do": "library", "path": path, "symbol": symbol, "tilex": is_tilex, "dims": dims})
        };
        let (worker, code) = (bench.peers.worker()?, &entrant.record.code);
        let request = match &entrant.program {
            Program::Python(peer) => json!({"do": "peer", "peer": peer}),
            Program::Exported => library(&worker.save(code.digest(), code.bytes())?, SYMBOL, true),
            Program::Foreign(own) => library(&own.calls[0].library, &own.calls[0].symbol, false),
            Program::Object(_) | Program::Traffic => unreachable!("they are for other boundaries"),
        };
        let Added { first, details, versions } = worker.ask(&request)?;
        bench.peers.versions.extend(versions);
        let spelt = |(number, detail)| {
            let mut loaded = entrant.loaded(Remote(number));
            if let Program::Python(peer) = entrant.program {
                loaded.record.detail = format!("{}: {detail}", peer.name());
            }
            loaded
        };
        Ok((first..).zip(details).map(spelt).collect())
    }
}

impl Timed<Host> for Remote {
    fn time(&mut self, bench: &mut Bench, calls: u64, batches: usize) -> Result<Vec<u64>> {
        #[derive(Deserialize)]
        struct Timing {
            clock: Vec<u64>,
        }
        let request = json!({"do": "time", "number": self.0, "calls": calls, "batches": batches});
        Ok(bench.peers.worker()?.ask::<Timing>(&request)?.clock)
    }

    fn run(&mut self, bench: &mut Bench) -> Result<()> {
        bench.peers.worker()?.ask::<IgnoredAny>(&json!({"do": "run", "number": self.0})).map(drop)
    }
}
