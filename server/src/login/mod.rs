//! Who a client is. Both ports ask here, so they have the same logins.

pub mod scram;
pub mod ticket;
mod tls;

use hashbrown::HashSet;
use millrace_connectors::machine_clock;
use millrace_planner::access::{Object, Privileges, Role, RoleId, denied};
use millrace_scalar::{SqlError, SqlResult, SqlState};
use parking_lot::Mutex;
use ring::{digest, hmac};

use crate::database::Database;
use scram::Verifier;
pub use tls::Tls;

/// How many passwords are remembered as right.
const REMEMBERED_LIMIT: usize = 4096;

#[derive(Clone, Debug)]
pub struct Login {
    /// The role's name, unless a trusted client went by a name that is no role's.
    pub name: String,
    pub role: RoleId,
}

pub struct Logins {
    database: Database,
    /// The first superuser's. Without it, every client is trusted.
    admin: Option<Verifier>,
    /// Of that password. Unlike its verifier, it is the same after a restart.
    admin_digest: Option<digest::Digest>,
    ticket_key: Mutex<Option<hmac::Key>>,
    /// Known to this process alone.
    secret: hmac::Key,
    /// Fingerprints of passwords that have proved right, which saves deriving their keys again.
    remembered: Mutex<HashSet<Vec<u8>>>,
}

impl Logins {
    pub fn new(database: Database, admin_password: Option<&str>) -> Self {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        let admin_digest = admin_password.map(|password| digest::digest(&digest::SHA256, password.as_bytes()));
        let (admin, (ticket_key, remembered)) = (admin_password.map(Verifier::new), Default::default());
        Self { database, admin, admin_digest, ticket_key, secret, remembered }
    }

    pub fn trusts_everybody(&self) -> bool {
        self.admin.is_none()
    }

    /// What a password is checked against. A name without a valid password gets a verifier that nothing
    /// matches, so that a client cannot tell which names exist.
    pub fn verifier(&self, name: &str) -> Verifier {
        let snapshot = self.database.snapshot();
        let is_current = |role: &&Role| role.valid_until.is_none_or(|until| machine_clock() < until);
        let verifier = snapshot.catalog.access.find_role(name).filter(is_current).and_then(|role| match role.id {
            RoleId::ADMIN => self.admin.clone(),
            _ => Verifier::parse(&role.password.as_ref()?.0),
        });
        verifier.unwrap_or_else(|| {
            // A real salt outlasts a restart, so this one must too. No ticket starts with a word and a space.
            let key = self.ticket_key().unwrap_or_else(|_| self.secret.clone());
            Verifier::unmatchable(hmac::sign(&key, format!("salt {name}").as_bytes()).as_ref())
        })
    }

    /// Lets in a client that is trusted, or has proved its password.
    pub fn admit(&self, name: &str) -> SqlResult<Login> {
        let snapshot = self.database.snapshot();
        let access = &snapshot.catalog.access;
        let role = match access.find_role(name) {
            Some(role) if role.login => role.id,
            Some(_) => {
                let message = format!("role \"{name}\" is not permitted to log in");
                return Err(SqlError::new(SqlState::InvalidAuthorizationSpecification, message));
            }
            None if self.trusts_everybody() => RoleId::ADMIN,
            None => return Err(wrong_password(name)),
        };
        if !access.allows(role, Privileges::CONNECT, &Object::Database) {
            return Err(denied("permission denied for the database".into()).detail("The role lacks CONNECT."));
        }
        Ok(Login { name: name.to_owned(), role })
    }

    /// Whether [`Self::check_password`] has accepted this password, and it has not been changed. It is quick.
    pub fn remembers(&self, name: &str, password: &str) -> bool {
        let fingerprint = self.verifier(name).fingerprint(password, &self.secret);
        self.remembered.lock().contains(&fingerprint)
    }

    /// Takes milliseconds, by design.
    pub fn check_password(&self, name: &str, password: &str) -> SqlResult<()> {
        let verifier = self.verifier(name);
        if !verifier.matches(password) {
            return Err(wrong_password(name));
        }
        let mut remembered = self.remembered.lock();
        if remembered.len() == REMEMBERED_LIMIT {
            remembered.clear();
        }
        remembered.insert(verifier.fingerprint(password, &self.secret));
        Ok(())
    }
}

pub fn wrong_password(name: &str) -> SqlError {
    SqlError::new(SqlState::InvalidPassword, format!("password authentication failed for user {name:?}"))
}
