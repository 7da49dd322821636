//! What a folder of patches was written for. Its kustomization.yaml says so in comments.

use crate::contexts::goes_by;
use crate::model::{Row, words};

const LABELS: [&str; 3] = ["Environment", "Cluster", "Context"];

/// In the order of [`LABELS`]. The first two are the file's names, and any may be unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin([Option<String>; 3]);

impl Origin {
    pub fn of<'a>(mut rows: impl Iterator<Item = &'a Row>, context: Option<&str>) -> Self {
        let row = rows.find(|row| !row.environment.is_empty());
        let names = [row.map(Row::bare_environment), row.map(|row| row.cluster.as_str()), context];
        Self(names.map(|name| name.filter(|name| !name.is_empty()).map(|name| words::printable(name).into_owned())))
    }

    pub fn read(text: &str) -> Self {
        let value = |label| text.lines().find_map(|line| line.strip_prefix(&format!("# {label}: ")));
        Self(LABELS.map(|label| value(label).map(|name| name.trim().to_owned())))
    }

    pub fn comments(&self) -> String {
        let lines = LABELS.iter().zip(&self.0);
        lines.filter_map(|(label, name)| Some(format!("# {label}: {}\n", name.as_ref()?))).collect()
    }

    /// Both as one, or why they are not. Colleagues name their contexts differently, so the file's names come first.
    pub fn join(self, earlier: Self) -> Result<Self, String> {
        let both = |index: usize| Some((LABELS[index], earlier.0[index].as_ref()?, self.0[index].as_ref()?));
        let compared = if both(0).is_some() { [both(0), both(1)] } else { [both(2), None] };
        match compared.into_iter().flatten().find(|(_, old, new)| !goes_by(old, new) && !goes_by(new, old)) {
            Some((label, old, new)) => Err(format!(
                "it holds the patches for {} {old}, and this run is for {new}; give each a folder of its own",
                label.to_lowercase()
            )),
            None => Ok(Self([0, 1, 2].map(|index| earlier.0[index].clone().or_else(|| self.0[index].clone())))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_serves_one_environment() {
        let origin = |names: [&str; 3]| Origin(names.map(|name| (!name.is_empty()).then(|| name.to_owned())));
        for (earlier, now, expected) in [
            (["staging", "", "lab"], ["prod", "", "lab"], Err("environment staging, and this run is for prod")),
            (["prod", "eu", "a"], ["prod", "us", "b"], Err("cluster eu, and this run is for us")),
            (["", "", "a"], ["prod", "", "b"], Err("context a, and this run is for b")),
            (["prod", "", "kim"], ["Prod", "", "ola"], Ok(["prod", "", "kim"])),
            (["prod", "", "a"], ["", "", "a"], Ok(["prod", "", "a"])),
            (["", "", "gke_p_z_a"], ["", "", "a"], Ok(["", "", "gke_p_z_a"])),
            (["", "", ""], ["prod", "", "a"], Ok(["prod", "", "a"])),
        ] {
            let joined = origin(now).join(Origin::read(&origin(earlier).comments()));
            match expected {
                Ok(names) => assert_eq!(joined, Ok(origin(names))),
                Err(part) => assert!(joined.is_err_and(|why| why.contains(part)), "{part}"),
            }
        }
    }
}
