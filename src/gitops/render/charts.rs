//! Charts made ready for `helm template`: fetched, with their dependencies, and with one template of ours.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::tools::{Files, Program, Tools, fingerprint};
use crate::gitops::checkout::{Checkout, Draft};
use crate::gitops::inputs::{Inputs, first_document};
use crate::gitops::memo::Memo;
use crate::gitops::source::Chart;
use crate::gitops::yaml::{self, KeyPath, items, text};

/// The kind of the object in which Helm shows us the values as it merged them, those of subcharts included.
pub const VALUES_KIND: &str = "RightsizerValues";
const VALUES_TEMPLATE: &str = "templates/k8s-rightsizer-values.yaml";

#[derive(Debug)]
pub struct PreparedChart {
    pub folder: PathBuf,
    /// The keys for resources that its templates name, whether or not its values have them.
    pub named_keys: Vec<KeyPath>,
}

#[derive(Default)]
pub struct Charts {
    prepared: Memo<u64, Result<Arc<PreparedChart>, String>>,
}

impl Charts {
    pub fn prepare(
        &self,
        chart: &Chart,
        checkout: &Checkout,
        draft: &Draft,
        tools: &Tools,
    ) -> Result<Arc<PreparedChart>, String> {
        let (folder, mut inputs) = match chart {
            Chart::Local(folder) => (folder, Inputs::new(checkout, draft)),
            Chart::Remote { repository, name, version } => {
                let pulled =
                    self.prepared.get(fingerprint(chart), || pull(repository, name, version, tools).and_then(finish));
                return pulled.map_err(|why| format!("its chart {name} could not be fetched: {why}"));
            }
        };
        inputs.add_chart(folder)?;
        let present = inputs.files.into_iter().filter(|file| checkout.has_file(file, draft));
        let files: Files =
            present.map(|file| Ok((file.clone(), checkout.read(&file, draft)?))).collect::<Result<_, String>>()?;
        self.prepared.get(fingerprint(&(folder, &files)), || {
            let copy = tools.stage(&files)?.keep().join(folder);
            if lacks_a_dependency(checkout, folder)? {
                let fetch = |verb: &str| tools.run(Program::Helm, &["dependency".into(), verb.into()], &copy);
                // `build` keeps to the lock file, but takes only repositories that the user has added.
                let pins = || {
                    let lock = std::fs::read_to_string(copy.join("Chart.lock")).ok()?;
                    Some(serde_saphyr::from_str::<serde_json::Value>(&lock).ok()?["dependencies"].take())
                };
                let pinned = pins();
                let fetched = fetch("build").or_else(|_| fetch("update"));
                fetched.map_err(|why| format!("the dependencies of its chart could not be fetched: {why}"))?;
                if pinned.is_some() && pinned != pins() {
                    return Err(
                        "the versions in its Chart.lock could not be fetched; run `helm dependency build` in the chart"
                            .into(),
                    );
                }
            }
            finish(copy)
        })
    }
}

fn lacks_a_dependency(checkout: &Checkout, folder: &Path) -> Result<bool, String> {
    let present = checkout.entries(&folder.join("charts")).unwrap_or_default();
    let is_present = |name: &str| {
        let mut names = present.iter().filter_map(|path| path.file_name()?.to_str()?.strip_prefix(name));
        names.any(|rest| rest.is_empty() || rest.starts_with('-') && rest.ends_with(".tgz"))
    };
    let chart = first_document(checkout, &folder.join("Chart.yaml"), &Draft::new())?;
    Ok(items(&chart["dependencies"]).iter().any(|dependency| !is_present(text(&dependency["name"]))))
}

fn pull(repository: &str, name: &str, version: &str, tools: &Tools) -> Result<PathBuf, String> {
    let mut arguments = vec!["pull".to_owned(), "--untar".to_owned()];
    arguments.extend((!version.is_empty()).then(|| format!("--version={version}")));
    arguments.extend(match repository.split_once("://") {
        Some(("oci", _)) => vec![format!("{}/{name}", repository.trim_end_matches('/'))],
        Some(("http" | "https", _)) => vec![format!("--repo={repository}"), "--".to_owned(), name.to_owned()],
        _ => return Err("its repository needs a plugin, and we run none".to_owned()),
    });
    let folder = tools.stage(&Files::new())?.keep();
    tools.run(Program::Helm, &arguments, &folder)?;
    let mut unpacked = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    unpacked.find(|path| path.join("Chart.yaml").exists()).ok_or_else(|| "it holds no Chart.yaml".to_owned())
}

fn finish(folder: PathBuf) -> Result<Arc<PreparedChart>, String> {
    let templates = ignore::WalkBuilder::new(folder.join("templates")).standard_filters(false).build().flatten();
    let texts: Vec<String> = templates.filter_map(|entry| std::fs::read_to_string(entry.path()).ok()).collect();
    let after_values = texts.iter().flat_map(|template| template.split(".Values.").skip(1));
    let named = after_values
        .filter_map(|rest| rest.split(|letter: char| !letter.is_alphanumeric() && !"._".contains(letter)).next());
    let named_keys = named.filter(|path| path.ends_with("esources")).filter_map(yaml::parse_path).collect();
    let template = format!(
        "apiVersion: v1\nkind: {VALUES_KIND}\nmetadata: {{name: values}}\njson: {{{{ toJson .Values | b64enc | quote }}}}\n"
    );
    let written = std::fs::create_dir_all(folder.join("templates"))
        .and_then(|()| std::fs::write(folder.join(VALUES_TEMPLATE), template));
    written.map_err(|error| format!("its chart could not be copied: {error}"))?;
    Ok(Arc::new(PreparedChart { folder, named_keys }))
}
