//! The progress bar of a long statement, on stderr and only on a terminal.

use std::io::{self, IsTerminal};
use std::time::Duration;

use bergsql_engine::{Progress, Unit};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::{Instant, sleep_until};

/// A statement that ends sooner shows nothing.
const DELAY: Duration = Duration::from_millis(300);
const REDRAW: Duration = Duration::from_millis(100);

/// Dropping it clears the bar.
pub struct ProgressDisplay {
    started: Instant,
    /// `None` where there is no terminal to draw on.
    next_draw: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        let started = Instant::now();
        Self { started, next_draw: io::stderr().is_terminal().then(|| started + DELAY), bar: None }
    }

    /// Completes when it is time to draw.
    pub async fn due(&self) {
        match self.next_draw {
            Some(time) => sleep_until(time).await,
            None => std::future::pending().await,
        }
    }

    /// Work that cannot say how far it is gets a spinner.
    pub fn draw(&mut self, progress: Option<Progress>) {
        self.next_draw = Some(Instant::now() + REDRAW);
        let new_bar = || {
            ProgressBar::no_length()
                .with_elapsed(self.started.elapsed())
                .with_finish(ProgressFinish::AndClear)
        };
        let bar = self.bar.get_or_insert_with(new_bar);
        let template = match progress.map(|progress| (progress.unit, progress.total)) {
            None => "{spinner} {elapsed}",
            Some((Unit::Bytes, 0)) => "{spinner} {msg}: {bytes}, {elapsed}",
            Some((Unit::Files, 0)) => "{spinner} {msg}: {human_pos} files, {elapsed}",
            Some((Unit::Rows, _)) => "{spinner} {msg}: {human_pos} rows, {elapsed}",
            Some((Unit::Bytes, _)) => "{msg} [{wide_bar}] {bytes} of {total_bytes}, {elapsed}",
            Some((Unit::Files, _)) => "{msg} [{wide_bar}] {human_pos} of {human_len} files, {elapsed}",
        };
        bar.set_style(
            ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> "),
        );
        if let Some(Progress { stage, done, total, .. }) = progress {
            bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
            bar.set_message(stage);
        }
        bar.tick();
    }

    /// Takes the bar off the screen while something else is printed.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}
