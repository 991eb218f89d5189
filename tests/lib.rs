//! This package holds the tests in `e2e/` and `rdma/`. Its library is empty, and exists so that the
//! package can be its own dev-dependency.
