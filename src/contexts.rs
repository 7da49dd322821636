//! Matches the names that a file gives its clusters to the contexts of a kubeconfig. Pure: it contacts nothing.

/// The names in one of a kubeconfig's contexts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Context {
    pub name: String,
    pub cluster: String,
    pub user: String,
}

impl Context {
    pub fn is_known_as(&self, name: &str) -> bool {
        let own = [&self.name, &self.cluster];
        // Two accounts can each have a cluster `main`, so full names are compared in full.
        let is_full = own.iter().any(|own| cloud_name(own).is_some());
        own.iter().any(|own| goes_by(own, name) || !is_full && cloud_name(name).is_some_and(|name| goes_by(own, name)))
    }

    fn is_another_login_to(&self, other: &Self) -> bool {
        self.cluster == other.cluster && self.user != other.user
    }

    fn stage(&self) -> Option<Stage> {
        Stage::named_in(&self.name).or_else(|| Stage::named_in(&self.cluster))
    }
}

/// Every context that the name could mean.
pub fn matching<'a>(name: &str, contexts: &'a [Context]) -> Vec<&'a Context> {
    contexts.iter().filter(|context| context.is_known_as(name)).collect()
}

/// Whether `name` is `full`, or the cluster's own name inside it, in any letter case.
pub fn goes_by(full: &str, name: &str) -> bool {
    let name = name.to_lowercase();
    !name.is_empty() && [full, short_name(full)].iter().any(|known| known.to_lowercase() == name)
}

/// The cluster's name in one that also says which account and region it is in.
fn cloud_name(full: &str) -> Option<&str> {
    match full.split_once([':', '_'])? {
        ("arn", rest) => rest.split_once(":cluster/").map(|(_, name)| name),
        ("gke", rest) => rest.splitn(3, '_').nth(2),
        ("connectgateway", rest) => rest.rsplit_once('_').map(|(_, name)| name),
        _ => None,
    }
}

/// Without what the tool that wrote the context put around the cluster's name.
pub fn short_name(full: &str) -> &str {
    let name = full.rsplit('@').next().unwrap_or(full);
    let eksctl = || name.strip_suffix(".eksctl.io")?.rsplit_once('.').map(|(name, _region)| name);
    let digital_ocean = || {
        let (region, name) = name.strip_prefix("do-")?.split_once('-')?;
        region.ends_with(|letter: char| letter.is_ascii_digit()).then_some(name)
    };
    cloud_name(full)
        .or_else(eksctl)
        .or_else(digital_ocean)
        .or_else(|| ["kind-", "k3d-"].iter().find_map(|prefix| name.strip_prefix(prefix)))
        .or_else(|| ["-admin", ".k8s.local"].iter().find_map(|suffix| name.strip_suffix(suffix)))
        .unwrap_or(name)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Production,
    Staging,
    Test,
    Development,
}

impl Stage {
    /// `None` also for a name such as `non-prod` or `dev-staging`, which may hold several.
    pub fn named_in(full: &str) -> Option<Self> {
        [short_name(full), full].into_iter().find_map(|name| {
            let name = name.to_lowercase().replace("pre-prod", "preprod");
            let stage = |word| match word {
                "prod" | "production" | "prd" => Some(Some(Self::Production)),
                "staging" | "stage" | "stg" | "preprod" | "preproduction" => Some(Some(Self::Staging)),
                "test" | "testing" | "qa" | "uat" => Some(Some(Self::Test)),
                "dev" | "development" => Some(Some(Self::Development)),
                "non" | "nonprod" => Some(None),
                _ => None,
            };
            let words = name.split(|letter: char| !letter.is_alphabetic());
            words.filter_map(stage).reduce(|one, other| one.filter(|_| one == other))
        })?
    }
}

/// What shows that rows are not for the context in use.
#[derive(Debug, PartialEq)]
pub struct Mismatch<'a> {
    /// What the rows are for.
    pub name: &'a str,
    /// The contexts that they may be for instead. The kubeconfig need not have any.
    pub contexts: Vec<&'a Context>,
}

/// `names` are those of some rows, cluster before environment, and `in_file` those of all rows. Names that show
/// nothing either way are no mismatch.
pub fn mismatch<'a>(
    names: &[&'a str],
    in_file: &[&str],
    in_use: &Context,
    contexts: &'a [Context],
) -> Option<Mismatch<'a>> {
    for name in names.iter().copied() {
        let meant = matching(name, contexts);
        let is_here = |context: &&Context| *context == in_use || context.is_another_login_to(in_use);
        if !meant.is_empty() && meant.iter().all(is_here) {
            return None;
        }
        if meant.iter().any(is_here) {
            continue;
        }
        let are_both_full = cloud_name(name).is_some() && cloud_name(&in_use.cluster).is_some();
        if !meant.is_empty() || are_both_full {
            return Some(Mismatch { name, contexts: meant });
        }
    }
    let is_for_other_rows =
        !names.iter().any(|name| in_use.is_known_as(name)) && in_file.iter().any(|name| in_use.is_known_as(name));
    let of_another_stage = |name: &&'a str| {
        let (stage, here) = (Stage::named_in(name)?, in_use.stage()?);
        let meant: Vec<&Context> = contexts.iter().filter(|context| context.stage() == Some(stage)).collect();
        // One cluster often holds all that is not production.
        (stage != here && (here == Stage::Production || !meant.is_empty()))
            .then_some(Mismatch { name, contexts: meant })
    };
    let unmatched = names.first().filter(|_| is_for_other_rows).map(|name| Mismatch { name, contexts: Vec::new() });
    names.iter().find_map(of_another_stage).or(unmatched)
}

const REGIONS: [&str; 16] = [
    "us", "eu", "ap", "uk", "ca", "sa", "au", "apac", "emea", "asia", "europe", "east", "west", "north", "south",
    "central",
];

/// For one word of a name, in lower case.
pub fn is_region(word: &str) -> bool {
    REGIONS.contains(&word.trim_end_matches(|letter: char| letter.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EKS: &str = "arn:aws:eks:eu-west-1:111:cluster/main";
    const OTHER_EKS: &str = "arn:aws:eks:eu-west-1:222:cluster/main";

    /// `NAME`, or `NAME,CLUSTER,USER`.
    fn context(text: &str) -> Context {
        let mut parts = text.split(',').cycle().map(str::to_owned);
        let [name, cluster, user] = [(); 3].map(|()| parts.next().unwrap_or_default());
        Context { name, cluster, user }
    }

    #[test]
    fn a_context_is_known_by_its_full_and_short_names() {
        for (full, name, expected) in [
            ("Main", "main", true),
            (EKS, "main", true),
            (EKS, EKS, true),
            (EKS, OTHER_EKS, false),
            (EKS, "eu-west-1", false),
            ("main", EKS, true),
            ("gke_acme_europe-west1-b_main", "main", true),
            ("gke_acme_europe-west1-b_main", "acme", false),
            ("connectgateway_acme_global_main", "main", true),
            ("kim@acme.com@main.eu-west-1.eksctl.io", "main", true),
            ("kubernetes-admin@main", "main", true),
            ("main-admin", "main", true),
            ("do-fra1-main", "main", true),
            ("do-not-main", "main", false),
            ("kind-main", "main", true),
            ("work,main,kim", "main", true),
            ("work,other,main", "main", false),
            ("main-2", "main", false),
            ("work,,", "", false),
        ] {
            assert_eq!(context(full).is_known_as(name), expected, "{full} as {name}");
        }
    }

    #[test]
    fn a_mismatch_needs_evidence() {
        // The first context is the one in use.
        for (names, others, contexts, expected) in [
            ("staging", "", "prod staging", Some("staging: staging")),
            ("blue", "", "green gke_p_z_blue", Some("blue: gke_p_z_blue")),
            ("blue", "green", "green", Some("blue: ")),
            ("staging", "", "acme-prod-1", Some("staging: ")),
            ("production", "", "acme-stg acme-prd", Some("production: acme-prd")),
            ("eu prod", "us", "us eu", Some("eu: eu")),
            ("main staging", "", "gke_prod_z_main gke_stg_z_main", Some("staging: gke_stg_z_main")),
            (EKS, "", OTHER_EKS, Some(&format!("{EKS}: "))),
            ("prod", "staging", "prod staging", None),
            ("production", "staging", "prod-eu staging-eu prod-us", None),
            ("production", "staging", "lab", None),
            ("staging", "", "dev", None),
            ("staging", "", "non-prod prod", None),
            ("staging", "", "pre-prod prod", None),
            ("staging", "", "product", None),
            ("shared staging", "prod", "shared staging", None),
            ("viewer", "", "editor,main,kim viewer,main,ola", None),
            ("main", "", &format!("{EKS} {OTHER_EKS}"), None),
            ("", "prod", "prod", None),
        ] {
            let names: Vec<&str> = names.split_whitespace().collect();
            let in_file: Vec<&str> = others.split_whitespace().chain(names.clone()).collect();
            let contexts: Vec<Context> = contexts.split(' ').map(context).collect();
            let found = mismatch(&names, &in_file, &contexts[0], &contexts).map(|found| {
                format!("{}: {}", found.name, found.contexts.iter().map(|meant| &*meant.name).collect::<String>())
            });
            assert_eq!(found.as_deref(), expected, "{names:?} on {contexts:?}");
        }
    }
}
