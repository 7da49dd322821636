//! `orphan-pvcs`: reads what the proof needs, keeps the stamps, and asks for the proof again before a deletion.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;

use super::orphan::{FIRST_SEEN, LAST_SEEN, Standing, User, standing};
use super::{Action, Remediator, Rule, Status};
use crate::cluster::{Api, ClusterError};
use crate::model::words;
use crate::objects::{Claim, Meta, Named, PersistentVolume};
use crate::plan::checks::{SKIP_ANNOTATION, opts_out};

/// Everything built in that can refer to a claim.
pub const USERS: [Api; 9] = [
    Api::STATEFUL_SETS,
    Api::PODS,
    Api::DEPLOYMENTS,
    Api::DAEMON_SETS,
    Api::REPLICA_SETS,
    Api::REPLICATION_CONTROLLERS,
    Api::JOBS,
    Api::CRON_JOBS,
    Api::POD_TEMPLATES,
];

impl Remediator<'_> {
    pub(super) async fn remediate_claims(&self) -> Vec<Action> {
        if !self.policy.rules.contains(&Rule::OrphanPvcs) {
            return Vec::new();
        }
        // Everything is read before anything is written, so one failed list deletes nothing.
        let standings = match self.survey_claims().await {
            Ok(standings) => standings,
            Err(error) => return vec![Action::unread(Rule::OrphanPvcs, &error)],
        };
        let mut actions = Vec::new();
        for (claim, standing) in standings {
            let failed = |error: ClusterError| {
                Some(Action::new(Rule::OrphanPvcs, &claim.metadata, Status::Failed, &error.to_string()))
            };
            actions.extend(self.remediate_claim(&claim, standing).await.unwrap_or_else(failed));
        }
        actions
    }

    async fn survey_claims(&self) -> Result<Vec<(Arc<Claim>, Standing)>, ClusterError> {
        let all = self.claims().await?;
        let mut claims = all.clone();
        let sets: Vec<Arc<User>> =
            self.cluster.list_in(&Api::STATEFUL_SETS.everywhere(), &self.policy.namespaces).await?;
        let has_set =
            |claim: &Meta| sets.iter().any(|set| set.metadata.namespace == claim.namespace && set.could_own(claim));
        claims.retain(|claim| claim.is_stamped() || claim.could_be_orphan() && !has_set(&claim.metadata));
        let namespaces: BTreeSet<&str> = claims.iter().map(|claim| claim.metadata.namespace.as_str()).collect();
        let users = try_join_all(
            namespaces.into_iter().map(async |namespace| self.users(namespace).await.map(|users| (namespace, users))),
        )
        .await?;
        let users: HashMap<&str, _> = users.into_iter().collect();
        let judged = claims.iter().map(async |claim| {
            let users = users.get(claim.metadata.namespace.as_str()).map_or(&[][..], Vec::as_slice);
            self.standing(claim, users, &all).await.map(|standing| (claim.clone(), standing))
        });
        try_join_all(judged).await
    }

    /// Of every namespace in the run, since a `dataSourceRef` can reach across them.
    async fn claims(&self) -> Result<Vec<Arc<Claim>>, ClusterError> {
        self.cluster.list_in(&Api::CLAIMS.everywhere(), &self.policy.namespaces).await
    }

    async fn users(&self, namespace: &str) -> Result<Vec<Arc<User>>, ClusterError> {
        Ok(try_join_all(USERS.map(async |api| self.cluster.list(&api.within(namespace)).await)).await?.concat())
    }

    async fn standing(
        &self,
        claim: &Claim,
        users: &[Arc<User>],
        claims: &[Arc<Claim>],
    ) -> Result<Standing, ClusterError> {
        let volume = match claim.spec.volume_name.as_str() {
            "" => None,
            name => self.cluster.get::<PersistentVolume>(&Api::VOLUMES.everywhere().named(name)).await?,
        };
        let found = standing(claim, users, claims, volume.as_deref(), self.policy.unused_for, self.cluster.now());
        let namespace = Api::NAMESPACES.everywhere().named(&claim.metadata.namespace);
        if matches!(found, Standing::Orphaned { .. })
            && self.cluster.get::<Named>(&namespace).await?.is_some_and(|namespace| opts_out(&namespace.metadata))
        {
            return Ok(Standing::Protected(format!("its namespace carries the annotation {SKIP_ANNOTATION}")));
        }
        Ok(found)
    }

    async fn remediate_claim(&self, claim: &Arc<Claim>, standing: Standing) -> Result<Option<Action>, ClusterError> {
        let (meta, now) = (&claim.metadata, self.cluster.now());
        let action = |status, detail: String, writes| {
            Some(Action { writes, ..Action::new(Rule::OrphanPvcs, meta, status, &detail) })
        };
        match standing {
            Standing::Wanted(_) if !claim.is_stamped() => Ok(None),
            Standing::Wanted(why) | Standing::Protected(why) => {
                self.set_stamps(claim, None).await?;
                let cleared = if claim.is_stamped() { ", so its time as an orphan no longer counts" } else { "" };
                Ok(action(Status::Skipped, format!("it is kept, because {why}{cleared}"), claim.is_stamped()))
            }
            Standing::Orphaned { since, due, is_first_sighting } if is_first_sighting || now < due => {
                self.set_stamps(claim, Some((since, now))).await?;
                self.wake_at(due);
                Ok(action(
                    Status::Waiting,
                    format!(
                        "its StatefulSet is gone and nothing has been seen to use it since {since:.0}; it is deleted from {due:.0}"
                    ),
                    true,
                ))
            }
            Standing::Orphaned { since, .. } => {
                let why = format!(
                    "its StatefulSet is gone and nothing has been seen to use it for {}",
                    words::duration(now.duration_since(since).unsigned_abs())
                );
                let action = self.remove_claim(meta, &why, self.prove_again(meta)).await;
                // One that was only put off has still been sighted.
                if action.status == Status::Skipped && self.allowance.borrow().is_spent(self.policy.max_removals) {
                    self.set_stamps(claim, Some((since, now))).await?;
                }
                Ok(Some(action))
            }
        }
    }

    async fn prove_again(&self, meta: &Meta) -> Result<Result<Meta, String>, ClusterError> {
        let latest = self.cluster.get::<Claim>(&Api::CLAIMS.object(meta)).await?;
        let Some(claim) = latest.filter(|claim| claim.metadata.uid == meta.uid) else {
            return Ok(Err("it had already gone".into()));
        };
        let (users, claims) = tokio::try_join!(self.users(&meta.namespace), self.claims())?;
        Ok(match self.standing(&claim, &users, &claims).await? {
            Standing::Orphaned { due, is_first_sighting: false, .. } if due <= self.cluster.now() => {
                Ok(claim.metadata.clone())
            }
            Standing::Orphaned { .. } => Err("its clock was restarted meanwhile".into()),
            Standing::Wanted(why) | Standing::Protected(why) => {
                self.set_stamps(&claim, None).await?;
                Err(format!("it is kept after all, because {why}"))
            }
        })
    }

    async fn set_stamps(&self, claim: &Arc<Claim>, stamps: Option<(Timestamp, Timestamp)>) -> Result<(), ClusterError> {
        let (first, last) = stamps.map(|(first, last)| (format!("{first:.0}"), format!("{last:.0}"))).unzip();
        let edit = |claim: &Claim| {
            let is_news = (claim.metadata.annotation(FIRST_SEEN), claim.metadata.annotation(LAST_SEEN))
                != (first.as_deref(), last.as_deref());
            (is_news && !self.policy.dry_run)
                .then(|| json!({"metadata": {"annotations": {FIRST_SEEN: first, LAST_SEEN: last}}}))
        };
        self.cluster.update(&Api::CLAIMS.object(&claim.metadata), claim.clone(), edit).await.map(drop)
    }
}
