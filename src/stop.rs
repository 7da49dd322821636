//! How far a run has been told to stop.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::model::words;

#[derive(Clone, Debug, Default)]
pub struct Stop {
    /// Start nothing new.
    pub finishing: CancellationToken,
    /// Revert what is unfinished.
    pub aborting: CancellationToken,
    /// Report what is known, now.
    pub out_of_time: CancellationToken,
}

impl Stop {
    /// The first Ctrl-C drains. A second, SIGTERM or SIGHUP aborts, with `grace` to finish in.
    pub fn on_signals(grace: Duration) -> io::Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        let stop = Self::default();
        let told = stop.clone();
        tokio::spawn(async move {
            let twice = async {
                interrupt.recv().await;
                told.finishing.cancel();
                tracing::warn!(
                    "starting nothing new, and finishing the work in flight; press Ctrl-C again to cut it short"
                );
                interrupt.recv().await;
            };
            tokio::select! {
                () = twice => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
            told.finishing.cancel();
            told.aborting.cancel();
            tracing::warn!("stopping, within {}", words::duration(grace));
            tokio::time::sleep(grace).await;
            told.out_of_time.cancel();
        });
        Ok(stop)
    }
}
