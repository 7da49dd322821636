//! Workloads that are deployed from Git: who deploys them, and a plan as edits or patches for their source.
//!
//! `catalog` lists what a checkout holds, `locate` finds each workload's source, `place` chooses and proves the edits,
//! and `render` runs Helm and Kustomize for both. `history` renders a source as earlier commits had it.

mod catalog;
mod checkout;
mod deployer;
mod history;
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

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use rayon::prelude::*;
use tokio_util::sync::CancellationToken;

use self::catalog::Catalog;
pub use self::checkout::{Checkout, Draft};
pub use self::history::History;
use self::history::PastRenders;
use self::locate::Locator;
pub use self::manager::Manager;
pub use self::patches::Patches;
use self::place::{Placer, Unit};
use self::render::{Rendered, Renderer, Tools};
use self::request::rendered_sizes;
pub use self::request::{Miss, Placed, RecordedTarget, Request, WantedContainer};
pub use self::site::Site;

pub struct Proposal {
    pub draft: Draft,
    /// For each request, one for each of its containers.
    pub results: Vec<Vec<Result<Placed, Miss>>>,
}

/// A checkout, and what is needed to find workloads in it.
pub struct Search<'a> {
    pub checkout: &'a Checkout,
    pub sites: &'a [Site],
    /// Sources that the user has named.
    pub chosen: &'a [PathBuf],
    pub interrupted: CancellationToken,
}

type Located = Result<Arc<Rendered>, Miss>;

impl Search<'_> {
    /// Works out and proves the edits, and writes nothing.
    pub fn propose(&self, requests: &[Request]) -> io::Result<Proposal> {
        self.locate(requests, |catalog, renderer, located| place(catalog, renderer, requests, located))
    }

    /// For each request, what the commits since that time rendered for its workload.
    pub fn histories(&self, requests: &[Request], since: Timestamp) -> io::Result<Vec<History>> {
        self.locate(requests, |_, renderer, located| {
            let known = PastRenders::default();
            let history = |(request, present): (&Request, &Located)| match present {
                Ok(present) => History::read(renderer, &known, present, request, since),
                Err(miss) => History::unknown(miss.clause.clone()),
            };
            requests.par_iter().zip(located).map(history).collect()
        })
    }

    /// The folder to render in lasts until `then` returns.
    fn locate<T>(
        &self,
        requests: &[Request],
        then: impl FnOnce(&Catalog, &Renderer, &[Located]) -> T,
    ) -> io::Result<T> {
        let (checkout, chosen) = (self.checkout, self.chosen);
        let scratch = tempfile::Builder::new().prefix("k8s-rightsizer-").tempdir()?;
        let catalog = Catalog::of(checkout, self.sites);
        let tools = Tools::new(scratch.path(), self.interrupted.clone());
        let renderer = Renderer::new(checkout, &catalog.references, tools);
        let locator = Locator { checkout, catalog: &catalog, view: &renderer.view(Draft::new()), chosen };
        let located: Vec<_> = requests.par_iter().map(|request| locator.locate(request)).collect();
        Ok(then(&catalog, &renderer, &located))
    }
}

fn place(catalog: &Catalog, renderer: &Renderer, requests: &[Request], located: &[Located]) -> Proposal {
    let mut units = Vec::new();
    let mut unit_of = |request, containers, rendered: &Located| {
        units.push(Unit::new(request, containers, rendered.as_ref().map_err(Miss::clone)?)?);
        Ok(units.len() - 1)
    };
    let mut places: Vec<Vec<Result<usize, Miss>>> = Vec::new();
    for (request, rendered) in requests.iter().zip(located) {
        let together = if request.is_all_or_nothing() { request.containers.len().max(1) } else { 1 };
        let chunks = request.containers.chunks(together);
        places.push(chunks.flat_map(|chunk| vec![unit_of(request, chunk, rendered); chunk.len()]).collect());
    }
    let draft = Placer::new(catalog, renderer).place(&mut units);

    let results_of = |(request, places): (&Request, Vec<Result<usize, Miss>>)| {
        request.containers.iter().zip(places).map(|(wanted, place)| units[place?].result_for(request, wanted)).collect()
    };
    Proposal { draft, results: requests.iter().zip(places).map(results_of).collect() }
}
