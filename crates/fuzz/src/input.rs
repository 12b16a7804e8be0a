//! Builds text and JSON from a fuzzer's bytes. Each target supplies a dictionary of tokens, so that
//! changing one byte is a meaningful change, and no corpus has to be kept.

use serde_json::Value;

/// A byte from this value up ends a text.
const END: u8 = 0xF8;
const MAX_DEPTH: usize = 6;

/// The fuzzer's bytes, read as choices. Once they run out, every choice is the first option.
pub(crate) struct Input<'a>(std::slice::Iter<'a, u8>);

impl<'a> Input<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.iter())
    }

    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.0.next().map_or(0, |byte| usize::from(*byte) % limit)
    }

    pub(crate) fn pick<'c, T>(&mut self, choices: &'c [T]) -> &'c T {
        &choices[self.below(choices.len())]
    }

    /// An ASCII byte is taken literally, and any other byte selects one of `words`.
    pub(crate) fn text(&mut self, words: &[&str]) -> String {
        let mut text = String::new();
        for byte in self.0.by_ref().take_while(|byte| **byte < END) {
            match byte.checked_sub(0x80) {
                Some(index) => text.push_str(words[usize::from(index) % words.len()]),
                None => text.push(char::from(*byte)),
            }
        }
        text
    }

    /// An object of up to four members.
    pub(crate) fn object(&mut self, dictionary: &Dictionary) -> Value {
        self.members(dictionary, 0)
    }

    fn members(&mut self, dictionary: &Dictionary, depth: usize) -> Value {
        let members = (0..self.below(5)).map(|_| {
            let key = *self.pick(dictionary.keys);
            (key, self.value(dictionary, depth + 1))
        });
        members.collect()
    }

    fn value(&mut self, dictionary: &Dictionary, depth: usize) -> Value {
        match self.below(if depth < MAX_DEPTH { 9 } else { 5 }) {
            0 => (*self.pick(dictionary.words)).into(),
            1 => self.text(dictionary.words).into(),
            2 => self
                .pick(&[Value::Null, true.into(), 7.into(), (-0.5).into()])
                .clone(),
            3 | 4 => serde_json::from_str(self.pick::<&str>(dictionary.samples)).unwrap(),
            5 => (0..self.below(3))
                .map(|_| self.value(dictionary, depth + 1))
                .collect(),
            _ => self.members(dictionary, depth),
        }
    }
}

/// The keys and values from which a target's JSON is built.
pub(crate) struct Dictionary {
    pub(crate) keys: &'static [&'static str],
    pub(crate) words: &'static [&'static str],
    /// Complete JSON values, for structures that random choices would rarely get right.
    pub(crate) samples: &'static [&'static str],
}
