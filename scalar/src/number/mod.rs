pub(crate) fn register(_: &mut crate::registry::Registry) {}
