//! The objects that C holds: libfabric's structure for the class, and behind it our part.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::boundary::{Errno, Result, require, shown, status, table};
use crate::sys::*;

/// Our part of an object. Whatever depends on an object holds its `Arc`, and so keeps it from being closed.
pub trait Class: Sized + Send + Sync + 'static {
    /// libfabric's structure, which begins with a `fid`.
    type Head;
    const CLASS: u32;

    /// What `fi_close` does before the object is freed. An error leaves it open.
    fn close(this: &Arc<Self>) -> Result {
        require(Arc::strong_count(this) == 1, FI_EBUSY)
    }

    /// `fi_ep_bind` and its like.
    ///
    /// # Safety
    /// `other` must be an open object.
    unsafe fn bind(_this: &Arc<Self>, _other: *mut fid, _flags: u64) -> Result {
        Err(Errno(FI_ENOSYS))
    }

    /// `fi_control`.
    ///
    /// # Safety
    /// `argument` must be what the manual says for `command`.
    unsafe fn control(_this: &Arc<Self>, _command: u32, _argument: *mut c_void) -> Result {
        Err(Errno(FI_ENOSYS))
    }
}

#[repr(C)]
struct Object<T: Class> {
    head: T::Head,
    ours: Arc<T>,
}

impl<T: Class> Object<T> {
    const OPS: fi_ops = table!(fi_ops {
        close: close::<T>,
        bind: bind::<T>,
        control: control::<T>,
    } unsupported ops_open);
}

/// Makes an object, fills in the `fid` of `head`, and gives it to C.
///
/// # Safety
/// `out` must be valid for a write.
pub unsafe fn hand_over<T: Class>(
    head: T::Head,
    ours: T,
    context: *mut c_void,
    out: *mut *mut T::Head,
) {
    let object = Box::into_raw(Box::new(Object { head, ours: Arc::new(ours) }));
    let base = fid { fclass: T::CLASS as usize, context, ops: shown(&Object::<T>::OPS) };
    // SAFETY: an object begins with its head, and that with a `fid`. The caller vouches for `out`.
    unsafe {
        object.cast::<fid>().write(base);
        out.write(object.cast());
    }
}

/// Our part of an object.
///
/// # Safety
/// `head` must come from [`hand_over`] for `T`, and stay open for `'a`.
#[inline]
pub unsafe fn ours<'a, T: Class>(head: *mut T::Head) -> &'a Arc<T> {
    // SAFETY: the caller's promise.
    unsafe { &(*head.cast::<Object<T>>()).ours }
}

/// Our part of an object of any class, if that is `T`.
///
/// # Safety
/// `object` must be null, or an object of this provider's that stays open for `'a`.
pub unsafe fn downcast<'a, T: Class>(object: *mut fid) -> Option<&'a Arc<T>> {
    // SAFETY: the caller's promise, and each class has one type.
    unsafe { (object.as_ref()?.fclass == T::CLASS as usize).then(|| ours(object.cast())) }
}

unsafe extern "C" fn close<T: Class>(object: *mut fid) -> c_int {
    // SAFETY: this is in the table of `T` alone, and the caller uses the object no more if it succeeds.
    status(|| unsafe {
        T::close(ours(object.cast()))?;
        drop(Box::from_raw(object.cast::<Object<T>>()));
        Ok(())
    })
}

unsafe extern "C" fn bind<T: Class>(object: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: this is in the table of `T` alone, and the manual asks for an open object.
    status(|| unsafe { T::bind(ours(object.cast()), other, flags) })
}

unsafe extern "C" fn control<T: Class>(
    object: *mut fid,
    command: c_int,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: this is in the table of `T` alone, and the manual asks for a fitting argument.
    status(|| unsafe { T::control(ours(object.cast()), command as u32, argument) })
}
