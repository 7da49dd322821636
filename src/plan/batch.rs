//! Reads many things at the size of the question: one by one for a few, a list for many. A small sheet never
//! lists a large cluster, and a large one never asks thousands of times.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::future::join_all;
use futures::{StreamExt, stream};

use super::facts::{Fact, Listed};
use crate::cluster::{Address, Api, Cluster};
use crate::objects::Object;

/// Up to this many are always asked for one by one.
const FEW: usize = 8;
/// A list may hold this many objects for each that is wanted and still be the cheaper way.
const WASTE: usize = 10;
const AT_ONCE: usize = 64;

/// One question: where to ask it alone, and how many objects the answer should hold.
pub struct Query<K> {
    pub key: K,
    pub namespace: String,
    pub alone: Address,
    pub expected: usize,
}

/// `key_of` says which question an object answers.
pub async fn batch_get<K, T>(
    cluster: &Cluster,
    api: Api,
    queries: Vec<Query<K>>,
    key_of: impl Fn(&T) -> Option<K> + Copy,
) -> HashMap<K, Listed<T>>
where
    K: std::hash::Hash + Eq + Clone,
    T: Object,
{
    if let Some(all) = list_if_cheaper(cluster, api.everywhere(), &queries).await {
        return sort_out(queries, Ok(all), key_of);
    }
    let mut by_namespace: BTreeMap<String, Vec<Query<K>>> = BTreeMap::new();
    queries.into_iter().for_each(|query| by_namespace.entry(query.namespace.clone()).or_default().push(query));
    let namespaces = by_namespace.into_iter().map(|(namespace, queries)| async move {
        if !namespace.is_empty()
            && let Some(all) = list_if_cheaper(cluster, api.within(&namespace), &queries).await
        {
            return sort_out(queries, Ok(all), key_of);
        }
        let singles = queries.into_iter().map(|query| async move {
            let answer = match query.alone.name.is_empty() {
                true => cluster.list(&query.alone).await,
                false => cluster.get(&query.alone).await.map(Vec::from_iter),
            };
            sort_out(vec![query], answer, key_of)
        });
        join_all(singles).await.into_iter().flatten().collect()
    });
    let reads: Vec<_> = namespaces.collect();
    stream::iter(reads).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten().collect()
}

/// `None` also when the list is not allowed, since the narrower reads may be.
async fn list_if_cheaper<K, T: Object>(
    cluster: &Cluster,
    address: Address,
    queries: &[Query<K>],
) -> Option<Vec<Arc<T>>> {
    let expected: usize = queries.iter().map(|query| query.expected.max(1)).sum();
    if queries.len() <= FEW || cluster.count(&address).await? > expected * WASTE {
        return None;
    }
    cluster.list(&address).await.ok()
}

fn sort_out<K: std::hash::Hash + Eq, T>(
    queries: Vec<Query<K>>,
    found: Fact<Vec<Arc<T>>>,
    key_of: impl Fn(&T) -> Option<K>,
) -> HashMap<K, Listed<T>> {
    let empty = || found.as_ref().map(|_| Vec::new()).map_err(Clone::clone);
    let mut answers: HashMap<K, Listed<T>> = queries.into_iter().map(|query| (query.key, empty())).collect();
    for object in found.into_iter().flatten() {
        if let Some(Ok(answer)) = key_of(&object).and_then(|key| answers.get_mut(&key)) {
            answer.push(object);
        }
    }
    answers
}

/// Everything of one type in each of the namespaces.
pub async fn per_namespace<T: Object>(cluster: &Cluster, api: Api, namespaces: &[&str]) -> HashMap<String, Listed<T>> {
    let query = |namespace: &&str| Query {
        key: (*namespace).to_owned(),
        namespace: (*namespace).to_owned(),
        alone: api.within(namespace),
        expected: 10,
    };
    batch_get(cluster, api, namespaces.iter().map(query).collect(), |object: &T| Some(object.meta().namespace.clone()))
        .await
}
