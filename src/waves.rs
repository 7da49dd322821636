//! Which context each name means under `--clusters`, and in which wave it goes. Pure: it contacts nothing.

use wildmatch::WildMatch;

use crate::contexts::{Context, goes_by, matching, short_name};
use crate::model::words;

/// The patterns of each `--clusters`, in order.
#[derive(Clone, Debug, Default)]
pub struct Waves(pub Vec<Vec<String>>);

fn is_match(pattern: &str, name: &str) -> bool {
    [name, short_name(name)].iter().any(|name| WildMatch::new_case_insensitive(pattern).matches(name))
}

impl Waves {
    /// The first that has a pattern for one of these names.
    pub fn of(&self, names: &[&str]) -> Option<usize> {
        self.0.iter().position(|wave| wave.iter().any(|pattern| names.iter().any(|name| is_match(pattern, name))))
    }

    /// A pattern that matches nothing is a slip, and the wave that it meant would be left out unnoticed.
    pub fn refuse_idle_patterns(&self, known: &[&str], holder: &str) -> Result<(), String> {
        match self.0.iter().flatten().find(|pattern| !known.iter().any(|name| is_match(pattern, name))) {
            Some(pattern) if known.is_empty() => {
                Err(format!("--clusters {pattern} matches nothing, since {holder} names no cluster"))
            }
            Some(pattern) => Err(format!("--clusters {pattern} matches nothing; {holder} has {}", words::list(known))),
            None => Ok(()),
        }
    }

    /// With no file, the names are those of contexts. Each comes with its wave.
    pub fn contexts(&self, map: &[(String, String)], contexts: &[Context]) -> Result<Vec<(String, usize)>, String> {
        let mapped = map.iter().map(|(name, _)| Ok((name.as_str(), context_for(name, map, contexts)?)));
        let mapped: Vec<(&str, &Context)> = mapped.collect::<Result<_, String>>()?;
        let known = contexts.iter().map(|context| context.name.as_str()).chain(mapped.iter().map(|(name, _)| *name));
        self.refuse_idle_patterns(&Vec::from_iter(known), "the kubeconfig")?;
        let mut chosen: Vec<(String, usize)> = Vec::new();
        for (wave, pattern) in self.0.iter().enumerate().flat_map(|(wave, all)| all.iter().map(move |one| (wave, one)))
        {
            let is_meant = |context: &&Context| {
                is_match(pattern, &context.name)
                    || mapped.iter().any(|(name, its)| its == context && is_match(pattern, name))
            };
            let meant = match pattern.contains(['*', '?']) {
                true => contexts.iter().filter(is_meant).collect(),
                false => vec![context_for(pattern, map, contexts)?],
            };
            for context in meant {
                if !chosen.iter().any(|(name, _)| *name == context.name) {
                    chosen.push((context.name.clone(), wave));
                }
            }
        }
        Ok(chosen)
    }
}

pub fn mapped<'a>(name: &str, map: &'a [(String, String)]) -> Option<&'a (String, String)> {
    map.iter().find(|(from, _)| goes_by(name, from))
}

/// The one context that a name means. Its very name outranks any short one.
pub fn context_for<'a>(name: &str, map: &[(String, String)], contexts: &'a [Context]) -> Result<&'a Context, String> {
    let wanted = mapped(name, map).map_or(name, |(_, context)| context);
    let exact = contexts.iter().find(|context| context.name == wanted);
    let names = |some: &[&'a Context]| words::list(some.iter().map(|context| &context.name));
    let cure = format!("say which it is with --context-map '{name}=CONTEXT'");
    match exact.map_or_else(|| matching(wanted, contexts), |exact| vec![exact]).as_slice() {
        [only] => Ok(only),
        [] if contexts.is_empty() => Err("--clusters needs a kubeconfig with contexts".to_owned()),
        [] => {
            let resembles = |context: &&Context| {
                context.name.contains(wanted) || words::nearest(wanted, [short_name(&context.name)]).is_some()
            };
            let likely = Some(Vec::from_iter(contexts.iter().filter(resembles))).filter(|likely| !likely.is_empty());
            Err(format!(
                "no context is known as {wanted}; the kubeconfig has {}, so {cure}",
                names(&likely.unwrap_or_else(|| contexts.iter().collect()))
            ))
        }
        several => Err(format!("{wanted} could be the contexts {}; {cure}", names(several))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_context_goes_in_the_first_wave_that_names_it() {
        let names = ["staging-eu", "gke_p_z_prod-eu", "prod-us", "gke_p_z_twin", "gke_q_z_twin", "odd"];
        let contexts = names.map(|name| Context { name: name.into(), cluster: name.into(), user: String::new() });
        let map = [("prod-asia".to_owned(), "odd".to_owned())];
        for (waves, expected) in [
            ("staging-* prod-eu prod-*", Ok("staging-eu 0, gke_p_z_prod-eu 1, prod-us 2, odd 2")),
            ("PROD-US,staging-eu", Ok("prod-us 0, staging-eu 0")),
            ("gke_q_z_twin", Ok("gke_q_z_twin 0")),
            ("twin", Err("could be the contexts gke_p_z_twin and gke_q_z_twin")),
            ("staging-* qa-*", Err("qa-* matches nothing")),
        ] {
            let waves = Waves(waves.split(' ').map(|wave| wave.split(',').map(str::to_owned).collect()).collect());
            let found = waves.contexts(&map, &contexts);
            let found =
                found.map(|all| Vec::from_iter(all.iter().map(|(name, wave)| format!("{name} {wave}"))).join(", "));
            match expected {
                Ok(expected) => assert_eq!(found.as_deref(), Ok(expected)),
                Err(part) => assert!(found.as_ref().is_err_and(|why| why.contains(part)), "{found:?}"),
            }
        }
    }
}
