//! The line that a terminal shows while a script has nothing to print.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

use crate::database::Database;

/// How long the terminal must have been quiet.
const PATIENCE: Duration = Duration::from_millis(500);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
const TEMPLATE: &str = "{spinner} {elapsed} [{bar:12}] {pos}/{len} {wide_msg}";

/// The default never shows.
#[derive(Clone, Default)]
pub(super) struct Progress(Arc<Mutex<Option<Step>>>);

struct Step {
    label: String,
    /// How many steps came before, and how many there are.
    position: [u64; 2],
    began: Instant,
    rows_before: Option<u64>,
    quiet_since: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn on_terminal(database: &Database) -> Self {
        let progress = Self::default();
        if io::stderr().is_terminal() {
            let (step, database) = (Arc::downgrade(&progress.0), database.clone());
            // A script can do without the line.
            thread::Builder::new().name("progress".into()).spawn(move || keep_drawing(&step, &database)).ok();
        }
        progress
    }

    pub fn begin(&self, label: String, done: usize, total: usize) {
        let (now, position) = (Instant::now(), [done as u64, total as u64]);
        *self.0.lock() = Some(Step { label, position, began: now, rows_before: None, quiet_since: now, bar: None });
    }

    /// Erases the line, so that something else can be printed.
    pub fn make_way(&self) {
        if let Some(step) = self.0.lock().as_mut() {
            (step.bar, step.quiet_since) = (None, Instant::now());
        }
    }

    pub fn end(&self) {
        *self.0.lock() = None;
    }
}

fn keep_drawing(current: &Weak<Mutex<Option<Step>>>, database: &Database) {
    while let Some(current) = current.upgrade() {
        if let Some(step) = current.lock().as_mut() {
            step.draw(database.rows_read());
        }
        drop(current);
        thread::sleep(REDRAW_INTERVAL);
    }
}

impl Step {
    /// `rows_read` is the script's total so far.
    fn draw(&mut self, rows_read: u64) {
        let rows = rows_read.saturating_sub(*self.rows_before.get_or_insert(rows_read));
        if self.quiet_since.elapsed() < PATIENCE {
            return;
        }
        let ([done, total], elapsed) = (self.position, self.began.elapsed());
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(TEMPLATE).expect("a valid template").progress_chars("=> ");
            let bar = ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear);
            bar.with_position(done).with_elapsed(elapsed)
        });
        let rate = HumanCount((rows as f64 / elapsed.as_secs_f64()) as u64);
        let counts = if rows == 0 { String::new() } else { format!(": {} rows read, {rate}/s", HumanCount(rows_read)) };
        bar.set_message(format!("{}{counts}", self.label));
        bar.tick();
    }
}
