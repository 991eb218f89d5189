//! Address vectors. Both kinds are tables of cards, and each endpoint keeps its own peer for every row.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rerail_drivers::Card;

use crate::boundary::{
    Errno, Result, array, counted, require, shown, status, table, write_address, write_text,
};
use crate::object::{Class, hand_over, ours};
use crate::parents::Domain;
use crate::port::Port;
use crate::sys::*;

/// An address is a [`Card`].
pub const ADDRESS_LEN: usize = 64;

pub struct Addresses {
    pub domain: Arc<Domain>,
    /// Taken before any endpoint's lock.
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// They are kept in their short form, as a [`Card`] has room for a long one.
    cards: Vec<Option<[u8; ADDRESS_LEN]>>,
    vacant: BTreeSet<usize>,
    /// The enabled endpoints that are bound to it.
    ports: Vec<Arc<Port>>,
}

impl Class for Addresses {
    type Head = fid_av;
    const CLASS: u32 = FI_CLASS_AV;
}

impl Addresses {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells an endpoint of every address, now and from now on.
    pub fn attach(&self, port: &Arc<Port>) {
        let mut table = self.table();
        for row in 0..table.cards.len() {
            if let Ok(card) = table.card(row as fi_addr_t) {
                // The cause is logged, and a call that names this address fails.
                let _ = port.add_route(row, &card);
            }
        }
        table.ports.push(port.clone());
    }

    pub fn detach(&self, port: &Arc<Port>) {
        self.table().ports.retain(|other| !Arc::ptr_eq(other, port));
    }
}

impl Table {
    /// Takes the lowest unused row.
    fn insert(&mut self, address: &[u8]) -> Result<fi_addr_t> {
        let card = Card::from_bytes(address)?;
        let row = self.vacant.pop_first().unwrap_or_else(|| {
            self.cards.push(None);
            self.cards.len() - 1
        });
        self.cards[row] = Some(card.to_bytes());
        let added = self.ports.iter().try_for_each(|port| port.add_route(row, &card));
        added.map(|()| row as fi_addr_t).inspect_err(|_| _ = self.remove(row as fi_addr_t))
    }

    fn card(&self, address: fi_addr_t) -> Result<Card> {
        let row = usize::try_from(address).ok().and_then(|row| self.cards.get(row));
        Ok(Card::from_bytes(&row.copied().flatten().ok_or(Errno(FI_EINVAL))?)?)
    }

    /// The peer stays, so what was sent to it is still delivered, and the address can be inserted again.
    fn remove(&mut self, address: fi_addr_t) -> Result {
        let row = self.card(address).map(|_| address as usize)?;
        self.cards[row] = None;
        self.vacant.insert(row);
        self.ports.iter().for_each(|port| port.remove_route(row));
        Ok(())
    }
}

static OPS: fi_ops_av = table!(fi_ops_av {
    insert: insert,
    remove: remove,
    lookup: lookup,
    straddr: straddr,
} unsupported insertsvc, insertsym, av_set);

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attr: *mut fi_av_attr,
    out: *mut *mut fid_av,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the manual asks for an open domain, and a valid `attr` and `out`.
    status(|| unsafe {
        let attr = attr.as_mut().ok_or(Errno(FI_EINVAL))?;
        require(attr.flags & !FI_SYMMETRIC == 0, FI_EBADFLAGS)?;
        require(attr.name.is_null() && attr.rx_ctx_bits == 0, FI_ENOSYS)?;
        if attr.type_ == FI_AV_UNSPEC {
            attr.type_ = FI_AV_TABLE;
        }
        require([FI_AV_MAP, FI_AV_TABLE].contains(&attr.type_), FI_EINVAL)?;
        let addresses =
            Addresses { domain: ours::<Domain>(domain).clone(), table: Mutex::default() };
        hand_over(fid_av { ops: shown(&OPS), ..Default::default() }, addresses, context, out);
        Ok(())
    })
}

unsafe extern "C" fn insert(
    vector: *mut fid_av,
    addresses: *const c_void,
    count: usize,
    out: *mut fi_addr_t,
    flags: u64,
    errors: *mut c_void,
) -> c_int {
    // SAFETY: the manual asks for `count` addresses, and as many places at `out` if that is
    // given, and at `errors` with `FI_SYNC_ERR`.
    counted(|| unsafe {
        require(flags & !(FI_MORE | FI_SYNC_ERR) == 0, FI_EBADFLAGS)?;
        let mut table = ours::<Addresses>(vector).table();
        let mut inserted = 0;
        for (index, address) in
            array(addresses.cast::<[u8; ADDRESS_LEN]>(), count).iter().enumerate()
        {
            let outcome = table.insert(address);
            inserted += usize::from(outcome.is_ok());
            if !out.is_null() {
                out.add(index).write(outcome.unwrap_or(FI_ADDR_NOTAVAIL));
            }
            if flags & FI_SYNC_ERR != 0 && !errors.is_null() {
                errors.cast::<c_int>().add(index).write(outcome.err().map_or(0, |errno| errno.0));
            }
        }
        Ok(inserted)
    }) as c_int
}

unsafe extern "C" fn remove(
    vector: *mut fid_av,
    addresses: *mut fi_addr_t,
    count: usize,
    flags: u64,
) -> c_int {
    status(|| {
        require(flags == 0, FI_EBADFLAGS)?;
        // SAFETY: the manual asks for an open vector and `count` addresses.
        let (vector, addresses) = unsafe { (ours::<Addresses>(vector), array(addresses, count)) };
        let mut table = vector.table();
        addresses.iter().try_for_each(|&address| table.remove(address))
    })
}

unsafe extern "C" fn lookup(
    vector: *mut fid_av,
    address: fi_addr_t,
    out: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: the manual asks for an open vector, and `*len` bytes at `out`.
    status(|| unsafe {
        let card = ours::<Addresses>(vector).table().card(address)?;
        write_address(&card.to_bytes(), out.cast(), len);
        Ok(())
    })
}

unsafe extern "C" fn straddr(
    _: *mut fid_av,
    address: *const c_void,
    out: *mut c_char,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: the manual asks for an address, and `*len` bytes at `out`.
    status(|| unsafe {
        let text = match Card::from_bytes(array(address.cast(), ADDRESS_LEN)) {
            Ok(card) => format!("rerail://{}", card.identity().id),
            Err(error) => error.to_string(),
        };
        write_text(text.as_bytes(), out, len.replace(text.len() + 1));
        Ok(())
    });
    out
}
