//! Workloads that are deployed from Git: who deploys them, and a plan as edits or patches for their source.
//!
//! `catalog` lists what a checkout holds, `locate` finds each workload's source, `place` chooses and proves the edits,
//! and `render` runs Helm and Kustomize for both.

mod catalog;
mod checkout;
mod deployer;
mod inputs;
mod locate;
mod manager;
mod memo;
mod origin;
mod patches;
mod place;
mod render;
mod request;
mod site;
mod source;
mod yaml;

use std::path::PathBuf;

use rayon::prelude::*;
use tokio_util::sync::CancellationToken;

use self::catalog::Catalog;
pub use self::checkout::{Checkout, Draft};
use self::locate::Locator;
pub use self::manager::Manager;
pub use self::patches::Patches;
use self::place::{Placer, Unit};
use self::render::{Renderer, Tools};
use self::request::rendered_sizes;
pub use self::request::{Miss, Placed, RecordedTarget, Request, WantedContainer};
pub use self::site::Site;

pub struct Proposal {
    pub draft: Draft,
    /// For each request, one for each of its containers.
    pub results: Vec<Vec<Result<Placed, Miss>>>,
}

/// Works out and proves the edits, and writes nothing. `chosen` are sources that the user has named.
pub fn propose(
    checkout: &Checkout,
    sites: &[Site],
    requests: &[Request],
    chosen: &[PathBuf],
    interrupted: CancellationToken,
) -> std::io::Result<Proposal> {
    let scratch = tempfile::Builder::new().prefix("k8s-rightsizer-").tempdir()?;
    let catalog = Catalog::of(checkout, sites);
    let renderer = Renderer::new(checkout, &catalog.references, Tools::new(scratch.path(), interrupted));
    let locator = Locator { checkout, catalog: &catalog, view: &renderer.view(Draft::new()), chosen };
    let located: Vec<_> = requests.par_iter().map(|request| locator.locate(request)).collect();

    let mut units = Vec::new();
    let mut unit_of = |request, containers, rendered: &Result<_, Miss>| {
        units.push(Unit::new(request, containers, rendered.as_ref().map_err(Miss::clone)?)?);
        Ok(units.len() - 1)
    };
    let mut places: Vec<Vec<Result<usize, Miss>>> = Vec::new();
    for (request, rendered) in requests.iter().zip(&located) {
        let together = if request.is_all_or_nothing() { request.containers.len().max(1) } else { 1 };
        let chunks = request.containers.chunks(together);
        places.push(chunks.flat_map(|chunk| vec![unit_of(request, chunk, rendered); chunk.len()]).collect());
    }
    let draft = Placer::new(&catalog, &renderer).place(&mut units);

    let results_of = |(request, places): (&Request, Vec<Result<usize, Miss>>)| {
        request.containers.iter().zip(places).map(|(wanted, place)| units[place?].result_for(request, wanted)).collect()
    };
    Ok(Proposal { draft, results: requests.iter().zip(places).map(results_of).collect() })
}
