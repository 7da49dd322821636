//! The chart's hook. Helm takes a Job's permissions away together with the Job, which would leave a rollout that it
//! could not revert, so this stops the Job first and waits for its pod.

use std::time::Duration;

use super::flags::name;
use super::{Exit, Session};
use crate::cluster::Api;
use crate::objects::Named;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(required = true, value_parser = name)]
    jobs: Vec<String>,
}

pub async fn run(args: Args, session: &Session) -> Exit {
    let cluster = session.connect().await?;
    let jobs = Api::JOBS.within(&session.one_namespace(&cluster)?);
    for address in args.jobs.iter().map(|name| jobs.clone().named(name)) {
        tracing::info!("Stopping {address}");
        cluster.delete_with_dependents(&address).await?;
        while cluster.get::<Named>(&address).await?.is_some() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
    Ok(0)
}
