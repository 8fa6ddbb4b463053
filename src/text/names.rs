//! Chooses the names under which locals are printed, so that each reads back as the node that it stands for.

use std::fmt::Write;

use super::words::{Word, Words};
use crate::ir::{Quoted, is_identifier};

#[derive(Clone, Copy, Default)]
struct Usage {
    in_scope: bool,
    /// Whether a parameter's name begins with this and a dot.
    is_stem: bool,
    /// The last suffix that was put after it.
    suffix: u32,
}

/// One serves all globals, which mostly use the same few names.
#[derive(Default)]
pub struct Names {
    words: Words<Usage>,
    declared: Vec<Word>,
    /// Those whose `is_stem` or `suffix` is set.
    marked: Vec<Word>,
    scratch: String,
}

impl Names {
    /// Declares a parameter of a global, whose name has to stay as it is. Gives its spelling, without `%`.
    pub fn exact(&mut self, name: &str) -> Word {
        let word = self.word(name);
        self.declare(word);
        if is_identifier(name) {
            return word;
        }
        for (dot, _) in name.match_indices('.') {
            let stem = self.word(&name[..dot]);
            self.words[stem].is_stem = true;
            self.marked.push(stem);
        }
        let is_safe = |byte: u8| byte.is_ascii_alphanumeric() || b"_./:".contains(&byte);
        let reads_back =
            name.starts_with(|c: char| !c.is_ascii_digit()) && name.bytes().all(is_safe) && !name.contains("//");
        if reads_back && !name.ends_with([':', '/']) { word } else { self.word(&Quoted(name).to_string()) }
    }

    /// Declares any other local, under a plain name near `hint` that hides nothing.
    pub fn fresh(&mut self, hint: &str) -> Word {
        if !is_identifier(hint) {
            let plain = hint.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            return self.fresh(&if is_identifier(&plain) { plain } else { format!("v{plain}") });
        }
        let stem = self.word(hint);
        let mut word = stem;
        while self.words[word].in_scope {
            self.marked.extend((self.words[stem].suffix == 0).then_some(stem));
            self.words[stem].suffix += 1;
            self.scratch.clear();
            self.scratch.push_str(hint);
            self.scratch.extend(hint.ends_with(|c: char| c.is_ascii_digit()).then_some('_'));
            // Writing to a string cannot fail.
            let _ = write!(self.scratch, "{}", self.words[stem].suffix);
            word = self.words.add(&self.scratch, Usage::default());
        }
        self.declare(word);
        word
    }

    fn word(&mut self, text: &str) -> Word {
        self.words.add(text, Usage::default())
    }

    fn declare(&mut self, word: Word) {
        self.words[word].in_scope = true;
        self.declared.push(word);
    }

    pub fn spelling(&self, word: Word) -> &str {
        self.words.spelling(word)
    }

    /// Whether `%label.0` could be read as the name of a parameter, and not as a field.
    pub fn is_stem(&self, label: &str) -> bool {
        self.words.find(label).is_some_and(|word| self.words[word].is_stem)
    }

    pub fn enter(&self) -> usize {
        self.declared.len()
    }

    pub fn leave(&mut self, entered: usize) {
        self.declared.drain(entered..).for_each(|word| self.words[word].in_scope = false);
    }

    /// Forgets the last global.
    pub fn clear(&mut self) {
        self.declared.drain(..).chain(self.marked.drain(..)).for_each(|word| self.words[word] = Usage::default());
    }
}
