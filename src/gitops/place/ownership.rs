//! Whether a file is one source's alone. No other file is ever edited.

use std::path::{Path, PathBuf};

use super::Placer;
use crate::gitops::checkout::is_yaml;
use crate::gitops::inputs::{is_kustomization, is_spare_values_file};
use crate::gitops::render::{Part, Rendered};
use crate::gitops::source::{Base, Source};

impl Part {
    /// The YAML files in which a person sets its values, those that win last. A chart's templates are not among them.
    pub(super) fn editable_files(&self) -> Vec<PathBuf> {
        match self.recipe.release() {
            Some(_) => self.chart_values().into_iter().chain(self.recipe.values_files().cloned()).collect(),
            None => self.files.iter().filter(|file| is_yaml(file) || is_kustomization(file)).cloned().collect(),
        }
    }

    pub(super) fn chart_values(&self) -> Option<PathBuf> {
        self.recipe.release().and(self.recipe.folder()).map(|chart| chart.join("values.yaml"))
    }
}

impl Placer<'_> {
    /// The real path of a file that may be edited for this part, or else a clause that says who else uses it.
    pub(super) fn own(&self, rendered: &Rendered, part: &Part, file: &Path) -> Result<PathBuf, String> {
        let real = self.checkout.real(file)?;
        if !real.starts_with(&self.checkout.folder) {
            return Err("is outside the folder given to --git".to_owned());
        }
        if self.documents(&real).iter().any(|document| document["sops"].is_object()) {
            return Err("is encrypted with SOPS".to_owned());
        }
        // A link that a kustomization or a deployer reads is counted among the readers.
        if matches!(rendered.source, Source::Files(_))
            && self.catalog.linked.iter().any(|target| real.starts_with(target))
        {
            return Err("a symbolic link shares".to_owned());
        }
        let is_ours = |reader: &&Source| {
            rendered.lineage().any(|level| {
                let is_deployed_by = |folder: &PathBuf| {
                    level
                        .parts
                        .iter()
                        .any(|part| matches!(&part.recipe.base, Base::Kustomization(own) if own == folder))
                };
                level.source == **reader || matches!(reader, Source::Overlay(folder) if is_deployed_by(folder))
            })
        };
        let readers = self.readers.get(real.clone(), || self.catalog.readers(&real).into());
        if let Some(other) = readers.iter().find(|reader| !is_ours(reader)) {
            return Err(format!("{other} reads too"));
        }
        self.unseen_reader(rendered, part, file).map_or(Ok(real), |clause| Err(clause.to_owned()))
    }

    /// Pipelines, and deployers on other clusters, leave only these traces in a checkout.
    fn unseen_reader(&self, rendered: &Rendered, part: &Part, file: &Path) -> Option<&'static str> {
        let is_chart_values = part.chart_values().as_deref() == Some(file);
        let is_values_file = !is_chart_values && part.recipe.values_files().any(|own| own == file);
        let shared_path = if is_values_file { Some(file) } else { part.recipe.folder() }.map(Path::to_string_lossy);
        let is_defined_here =
            rendered.parent.as_ref().is_some_and(|parent| !matches!(parent.source, Source::Cluster(_)));
        let has_spare_values = |chart: &Path| {
            let spare = |other: &PathBuf| is_spare_values_file(chart, other);
            let may_be_given_others = rendered.deployer.is_none() && self.catalog.environment_values().next().is_some();
            may_be_given_others
                || self.catalog.loose_files.iter().any(spare)
                || part.recipe.values_files().any(|own| own != file)
        };
        if shared_path.is_some_and(|path| self.catalog.shared_by_clusters.iter().any(|pattern| pattern.matches(&path)))
        {
            Some("an ApplicationSet gives to other clusters too")
        } else if is_chart_values && part.recipe.folder().is_some_and(has_spare_values) {
            Some("holds the chart's defaults for every environment")
        } else if is_values_file && !is_defined_here && is_named_as_shared(file) {
            Some("is named as if several environments shared it")
        } else if is_values_file
            && !is_defined_here
            && part.recipe.values_files().next_back().is_some_and(|last| last != file)
        {
            Some("may be shared, since it is not the last of its values files")
        } else {
            None
        }
    }
}

fn is_named_as_shared(file: &Path) -> bool {
    let name = file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    name.split(['-', '_', '.']).any(|word| ["common", "base", "shared", "global", "defaults"].contains(&word))
}
