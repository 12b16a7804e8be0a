//! Prints figures beside their goals, and remembers the misses.

use anyhow::ensure;

#[derive(Default)]
pub(super) struct Table {
    rows: usize,
    missed: Vec<String>,
}

impl Table {
    pub(super) fn at_most(&mut self, name: &str, value: f64, goal: f64) {
        self.row(name, value);
        println!(" {} |", round(goal));
        self.missed.extend((value > goal).then(|| name.to_owned()));
    }

    /// A figure without a goal.
    pub(super) fn note(&mut self, name: &str, value: f64) {
        self.row(name, value);
        println!(" |");
    }

    fn row(&mut self, name: &str, value: f64) {
        if self.rows == 0 {
            println!("| Figure | Value | At most |\n|---|---:|---:|");
        }
        self.rows += 1;
        print!("| {name} | {} |", round(value));
    }

    pub(super) fn verdict(self) -> anyhow::Result<()> {
        let missed = self.missed.join("; ");
        ensure!(missed.is_empty(), "goals missed: {missed}");
        Ok(())
    }
}

fn round(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}
