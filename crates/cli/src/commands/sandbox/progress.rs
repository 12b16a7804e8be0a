//! Decides which state changes of an object are printed.

use std::time::{Duration, Instant};

use super::resources::State;

/// How long a waiting state must last to be printed. Objects pass through many short-lived ones.
const MIN_WAIT_TO_REPORT: Duration = Duration::from_secs(10);

/// An object's current state, when it began, and the last state that was printed.
pub(super) struct Progress {
    pub(super) state: State,
    since: Instant,
    reported: Option<State>,
}

impl Progress {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            state: State::Waiting("Pending".to_owned()),
            since: now,
            reported: None,
        }
    }

    pub(super) fn update(&mut self, state: State, now: Instant) {
        if state != self.state {
            (self.state, self.since) = (state, now);
        }
    }

    /// The state, if it has not been reported yet and is either `Ready` or has lasted long enough.
    pub(super) fn unreported(&mut self, now: Instant) -> Option<&State> {
        let counts = self.state == State::Ready || now - self.since >= MIN_WAIT_TO_REPORT;
        let is_new = self.reported.as_ref() != Some(&self.state);
        (counts && is_new).then(|| &*self.reported.insert(self.state.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_readiness_and_long_waits_are_reported_and_each_once() {
        let start = Instant::now();
        let mut progress = Progress::new(start);
        let mut tells = |seconds, state: &State| {
            let now = start + Duration::from_secs(seconds);
            progress.update(state.clone(), now);
            progress.unreported(now).is_some()
        };
        let waiting = State::Waiting("Creating".to_owned());
        assert!(!tells(1, &waiting));
        assert!(tells(2, &State::Ready));
        assert!(!tells(3, &waiting) && !tells(4, &State::Ready));
        assert!(!tells(5, &waiting) && tells(15, &waiting) && !tells(30, &waiting));
        assert!(tells(31, &State::Ready));
    }
}
