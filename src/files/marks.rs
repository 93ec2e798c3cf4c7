//! The small files with special names that stand for links and empty folders in a set of plain files.

/// The name of an empty file that stands for the folder that it is in.
pub const FOLDER_MARK: &str = ".labctl-keep";

/// Ends the name of a file that stands for a link. It holds the link's target.
pub(super) const LINK_SUFFIX: &str = ".labctl-link";

/// What an entry of a [`FileSet`] stands for.
pub(super) enum ListedKind<'a> {
    File,
    /// A link with this name.
    Link(&'a str),
    FolderMark,
}

impl<'a> ListedKind<'a> {
    pub fn of(name: &'a str) -> Self {
        if name.rsplit('/').next() == Some(FOLDER_MARK) {
            return Self::FolderMark;
        }
        name.strip_suffix(LINK_SUFFIX).map_or(Self::File, Self::Link)
    }
}

/// The path of the file, link or folder that an entry of a listing stands for.
pub fn path_of_entry(name: &str) -> &str {
    match ListedKind::of(name) {
        ListedKind::File => name,
        ListedKind::Link(link) => link,
        ListedKind::FolderMark => name.rsplit_once('/').map_or(name, |(folder, _)| folder),
    }
}
