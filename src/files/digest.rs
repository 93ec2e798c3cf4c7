//! The hash by which labctl identifies a file's content.

use sha2::{Digest, Sha256};
use std::io::{self, Read};

/// The SHA-256 of everything that `reader` gives, in hex.
pub fn digest(mut reader: impl Read) -> io::Result<String> {
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 16 << 10];
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}
