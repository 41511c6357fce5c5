//! Ctrl-C: the first asks the running statement to stop, and a second, if that has not happened, ends the
//! process.

use futures::{Stream, stream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use crate::failure::{Failure, INTERRUPTED, Result};

pub struct Interrupt {
    is_pending: watch::Sender<bool>,
}

impl Interrupt {
    /// From here on Ctrl-C no longer kills the process.
    pub fn catch() -> Result<Self> {
        let mut presses = listen(SignalKind::interrupt())?;
        let is_pending = watch::Sender::new(false);
        let pending = is_pending.clone();
        // A task of its own, because the statement's thread may be stuck writing to a full pipe.
        tokio::spawn(async move {
            while presses.recv().await.is_some() {
                if pending.send_replace(true) {
                    std::process::exit(INTERRUPTED.into());
                }
            }
        });
        Ok(Self { is_pending })
    }

    pub async fn pressed(&self) {
        let _ = self.is_pending.subscribe().wait_for(|&is_pending| is_pending).await;
    }

    pub fn clear(&self) {
        self.is_pending.send_replace(false);
    }
}

fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|error| Failure::because("cannot listen for signals", error))
}

/// Each Ctrl-C and each SIGTERM.
pub fn stop_signals() -> Result<impl Stream<Item = ()> + use<>> {
    let signals = [listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?];
    Ok(stream::unfold(signals, |[mut interrupt, mut terminate]| async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        Some(((), [interrupt, terminate]))
    }))
}
