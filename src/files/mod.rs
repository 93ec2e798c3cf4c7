//! Trees of files on their way into or out of a worker.
//!
//! A `FileSet` lists files, an `Archive` carries them in, and a `Saver` copies out what an agent left.

mod archive;
mod atomic;
mod digest;
mod exact;
mod folders;
mod manifest;
mod marks;
mod runnable;
mod saver;
mod set;
mod space;
mod text;
mod tree;

pub use archive::Archive;
pub use atomic::write_atomically;
pub use digest::digest;
pub use exact::{ListingLimits, list_exactly};
pub use folders::{STATE_FOLDER, create_folders};
pub use manifest::Manifest;
pub use marks::{FOLDER_MARK, path_of_entry};
pub use saver::{SaveLimits, SaveSummary, Saver};
pub use set::{FileSet, FileSource};
pub use space::{free_space, is_disk_full};
pub use text::plain_text;
pub use tree::{flush_tree, make_readable, remove_tree, size_of_tree};
