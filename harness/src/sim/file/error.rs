//! The errors of a scenario file.

/// A mistake in a scenario file, with its position.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}:{column}: {problem}")]
#[non_exhaustive]
pub struct FileError {
    /// The line, counted from 1.
    pub line: usize,
    /// The column, counted in characters from 1.
    pub column: usize,
    /// A description of the mistake, which may quote the file.
    pub problem: String,
}

/// A problem at a byte of the text.
#[derive(Debug)]
pub(super) struct Problem {
    at: usize,
    text: String,
}

pub(super) type Read<T = ()> = Result<T, Problem>;

impl Problem {
    pub fn new(at: usize, text: impl Into<String>) -> Self {
        Self { at, text: text.into() }
    }

    pub fn locate(self, text: &str) -> FileError {
        let before = || text.char_indices().take_while(|&(at, _)| at < self.at).map(|(_, c)| c);
        let (line, column) = before().fold((1, 1), |(line, column), character| {
            if character == '\n' { (line + 1, 1) } else { (line, column + 1) }
        });
        FileError { line, column, problem: self.text }
    }
}
