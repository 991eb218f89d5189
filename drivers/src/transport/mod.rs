//! The built-in drivers, one folder for each transport. `rdma` is what verbs and uDAPL have in common.

#[cfg(any(feature = "verbs", feature = "udapl"))]
pub(crate) mod rdma;
pub(crate) mod shm;
pub(crate) mod tcp;
#[cfg(feature = "udapl")]
pub(crate) mod udapl;
#[cfg(feature = "verbs")]
pub(crate) mod verbs;
