//! Changelogs: each stored relation's history, the envelopes in which changes are shown, and subscriptions.

pub mod envelope;
mod feed;
mod past;
mod subscription;
mod tap;

pub(super) use feed::Feed;
pub use subscription::Subscription;
pub(super) use tap::Tap;
