//! A random key that only this data directory knows.

use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::Database;

const FILE: &str = "cookie-key";

impl Database {
    /// Made at the first call, and the same after a restart. Calls must not overlap.
    pub fn secret(&self) -> SqlResult<[u8; 32]> {
        let load = || {
            let (file, mut secret) = (self.disk.open(FILE)?, rand::random::<[u8; 32]>());
            let mut stored = [0; 32];
            if file.size()? == stored.len() as u64 {
                file.read_at(&mut stored, 0)?;
            }
            // A crash can leave a file of zeros.
            if stored == [0; 32] {
                file.truncate(0).and_then(|()| file.write_at(&secret, 0)).and_then(|()| file.sync())?;
            } else {
                secret = stored;
            }
            Ok(secret)
        };
        load().map_err(|error: std::io::Error| {
            SqlError::new(SqlState::IoError, format!("could not keep the key that signs logins: {error}"))
        })
    }
}
