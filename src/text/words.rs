//! Numbers the names of locals. A function may have millions, so the table that is searched holds eight bytes for each,
//! and grows without reading any of them again.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut, Range};

use rustc_hash::FxBuildHasher;

/// The number of a word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Word(u32);

const VACANT: Word = Word(u32::MAX);

/// Distinct words, with a `T` for each.
pub struct Words<T> {
    /// All of them, back to back.
    text: String,
    entries: Vec<(Range<usize>, T)>,
    /// Hashes and their words, by linear probing. At most half are taken, of a power of two.
    slots: Vec<(u32, Word)>,
}

impl<T> Default for Words<T> {
    fn default() -> Self {
        Self { text: String::new(), entries: Vec::new(), slots: vec![(0, VACANT); 16] }
    }
}

impl<T> Words<T> {
    pub fn spelling(&self, word: Word) -> &str {
        &self.text[self.entries[word.0 as usize].0.clone()]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.entries.iter().map(|(range, value)| (&self.text[range.clone()], value))
    }

    pub fn find(&self, text: &str) -> Option<Word> {
        Some(self.slots[self.search(text).1].1).filter(|&word| word != VACANT)
    }

    /// The word that is spelled `text`. A new one gets `value`.
    pub fn add(&mut self, text: &str, value: T) -> Word {
        let (hash, slot) = self.search(text);
        if self.slots[slot].1 != VACANT {
            return self.slots[slot].1;
        }
        let word = Word(self.entries.len() as u32);
        self.slots[slot] = (hash, word);
        self.entries.push((self.text.len()..self.text.len() + text.len(), value));
        self.text.push_str(text);
        if 2 * self.entries.len() > self.slots.len() {
            self.grow();
        }
        word
    }

    /// The hash of `text`, and the slot that holds it or would.
    fn search(&self, text: &str) -> (u32, usize) {
        // Names mostly count up. Those that differ in their last byte alone lie side by side, which spares cache misses.
        let (&last, stem) = text.as_bytes().split_last().unwrap_or((&0, &[]));
        let hash = (FxBuildHasher.hash_one(stem) as u32).wrapping_add(last.into());
        (hash, self.probe(hash, |(other, word)| other == hash && self.spelling(word) == text))
    }

    fn probe(&self, hash: u32, is_wanted: impl Fn((u32, Word)) -> bool) -> usize {
        let mask = self.slots.len() - 1;
        let mut slot = hash as usize & mask;
        while self.slots[slot].1 != VACANT && !is_wanted(self.slots[slot]) {
            slot = (slot + 1) & mask;
        }
        slot
    }

    fn grow(&mut self) {
        let larger = vec![(0, VACANT); 2 * self.slots.len()];
        for (hash, word) in std::mem::replace(&mut self.slots, larger).into_iter().filter(|&(_, word)| word != VACANT) {
            let slot = self.probe(hash, |_| false);
            self.slots[slot] = (hash, word);
        }
    }
}

impl<T> Index<Word> for Words<T> {
    type Output = T;

    fn index(&self, word: Word) -> &T {
        &self.entries[word.0 as usize].1
    }
}

impl<T> IndexMut<Word> for Words<T> {
    fn index_mut(&mut self, word: Word) -> &mut T {
        &mut self.entries[word.0 as usize].1
    }
}
