//! How an object names the one that it was made from.

use std::marker::PhantomData;
use std::sync::Arc;

/// A parent object, given as `&T`, `Arc<T>` or `&Arc<T>`.
///
/// With `&T` the child borrows its parent, and dropping them in the wrong order does not compile.
/// With an `Arc` the child is `'static`, so it can share a struct with its parent or move to a task.
/// A [`Context`](crate::Context), whose clones are cheap, can also be given by value.
///
/// ```
/// use safe_rdma::{Context, MemoryRegion, ProtectionDomain};
/// use std::sync::Arc;
///
/// let context = Arc::new(Context::open_default()?);
/// let domain = Arc::new(ProtectionDomain::new(&context)?);
/// let region: MemoryRegion<'static> = MemoryRegion::new(&domain, 4096)?;
/// drop((context, domain));
/// assert_eq!(region.len(), 4096);
/// # Ok::<(), safe_rdma::Error>(())
/// ```
pub trait Parent<'a, T>: sealed::Get<T> {}

impl<'a, T> Parent<'a, T> for &'a T {}
impl<T: 'static> Parent<'_, T> for Arc<T> {}
impl<T: 'static> Parent<'_, T> for &Arc<T> {}

pub(crate) mod sealed {
    use std::sync::Arc;

    pub trait Get<T> {
        #[doc(hidden)]
        fn parent(&self) -> &T;
    }

    macro_rules! get {
        ($($type:ty),*) => {$(
            impl<T> Get<T> for $type {
                fn parent(&self) -> &T {
                    self
                }
            }
        )*};
    }

    get!(&T, Arc<T>, &Arc<T>);
}

/// Holds a parent's borrow until the child is dropped. Soundness never depends on it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Borrowed<'a>(PhantomData<&'a ()>);

impl Drop for Borrowed<'_> {
    // Without a destructor the compiler would end the borrow at the child's last use.
    fn drop(&mut self) {}
}
