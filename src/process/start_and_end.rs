//! A writer that shortens long output by leaving out its middle.

use crate::model::Size;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Passes on the first and the last `part_size` bytes, with a line between them that says how much was dropped.
///
/// The last bytes are passed on only by [`Self::finish`].
pub struct StartAndEnd<W> {
    inner: W,
    part_size: u64,
    /// The bytes that have been offered.
    seen: u64,
    /// A circular buffer of `part_size` bytes for all that follows the start. It is a file, to save memory, and is
    /// created only if needed.
    end: Option<File>,
    scratch_folder: PathBuf,
}

impl<W: Write> StartAndEnd<W> {
    /// The end of long output is kept in a temporary file in `scratch_folder`.
    pub fn new(inner: W, part_size: Size, scratch_folder: &Path) -> Self {
        Self { inner, part_size: part_size.0, seen: 0, end: None, scratch_folder: scratch_folder.into() }
    }

    /// Passes on the end of the output, and returns how much was dropped before it.
    pub fn finish(mut self) -> io::Result<Size> {
        let dropped = Size(self.seen.saturating_sub(2 * self.part_size));
        let mut oldest = 0;
        if dropped.0 > 0 {
            writeln!(self.inner, "\n[labctl dropped {dropped} of output here]")?;
            oldest = self.seen % self.part_size;
        }
        if let Some(mut end) = self.end {
            end.seek(SeekFrom::Start(oldest))?;
            io::copy(&mut end, &mut self.inner)?;
            end.rewind()?;
            io::copy(&mut end.take(oldest), &mut self.inner)?;
        }
        self.inner.flush()?;
        Ok(dropped)
    }
}

impl<W: Write> Write for StartAndEnd<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let position = self.seen % self.part_size;
        let room = usize::try_from(self.part_size - position).unwrap_or(usize::MAX);
        let taken = &bytes[..bytes.len().min(room)];
        if self.seen < self.part_size {
            self.inner.write_all(taken)?;
        } else {
            let end = match &self.end {
                Some(end) => end,
                None => self.end.insert(tempfile::tempfile_in(&self.scratch_folder)?),
            };
            end.write_all_at(taken, position)?;
        }
        self.seen += taken.len() as u64;
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_middle_is_dropped_however_the_stream_is_cut() {
        for (text, expected) in [
            ("", ""),
            ("ab", "ab"),
            ("abcd", "abcd"),
            ("abcdef", "abcdef"),
            ("abcdefg", "abc\n[labctl dropped 1 B of output here]\nefg"),
            ("abcdefghijkl", "abc\n[labctl dropped 6 B of output here]\njkl"),
        ] {
            for chunk_size in 1..=12 {
                let mut kept = Vec::new();
                let mut sink = StartAndEnd::new(&mut kept, Size(3), &std::env::temp_dir());
                for chunk in text.as_bytes().chunks(chunk_size) {
                    sink.write_all(chunk).unwrap();
                }
                assert_eq!(sink.finish().unwrap().0, text.len().saturating_sub(6) as u64);
                assert_eq!(String::from_utf8(kept).unwrap(), expected);
            }
        }
    }
}
