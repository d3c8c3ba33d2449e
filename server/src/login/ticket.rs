//! Proof of an earlier login, which a browser keeps as a cookie. The server keeps nothing but the key that signs it.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use millrace_connectors::machine_clock;
use millrace_planner::access::RoleId;
use millrace_scalar::SqlResult;
use ring::hmac;

use super::Logins;

pub const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

impl Logins {
    /// For a name whose password has been checked.
    pub fn issue_ticket(&self, name: &str) -> SqlResult<String> {
        let claim = format!("{}.{}", BASE64.encode(name), machine_clock() + LIFETIME.as_micros() as i64);
        let signature = hmac::sign(&self.ticket_key()?, &self.signed(&claim, name).unwrap_or_default());
        Ok(format!("{claim}.{}", BASE64.encode(signature)))
    }

    /// The name that a ticket was issued to, if it still holds.
    pub fn redeem_ticket(&self, ticket: &str) -> Option<String> {
        let (claim, signature) = ticket.rsplit_once('.')?;
        let (name, expiry) = claim.split_once('.')?;
        let name = String::from_utf8(BASE64.decode(name).ok()?).ok()?;
        let (signed, signature) = (self.signed(claim, &name)?, BASE64.decode(signature).ok()?);
        hmac::verify(&self.ticket_key().ok()?, &signed, &signature).ok()?;
        (machine_clock() < expiry.parse().ok()?).then_some(name)
    }

    /// The claim and the role's password, so that another password ends the ticket. `None` if that has expired.
    fn signed(&self, claim: &str, name: &str) -> Option<Vec<u8>> {
        let Some(admin_digest) = &self.admin_digest else { return Some(format!("{claim} trusted").into()) };
        let snapshot = self.database.snapshot();
        let role = snapshot.catalog.access.find_role(name)?;
        let password = match role.id {
            _ if role.valid_until.is_some_and(|until| until <= machine_clock()) => return None,
            RoleId::ADMIN => admin_digest.as_ref(),
            _ => role.password.as_ref()?.0.as_bytes(),
        };
        Some([format!("{claim} {} ", role.id.0).as_bytes(), password].concat())
    }

    pub(super) fn ticket_key(&self) -> SqlResult<hmac::Key> {
        let mut key = self.ticket_key.lock();
        match &*key {
            Some(key) => Ok(key.clone()),
            None => Ok(key.insert(hmac::Key::new(hmac::HMAC_SHA256, &self.database.secret()?)).clone()),
        }
    }
}
