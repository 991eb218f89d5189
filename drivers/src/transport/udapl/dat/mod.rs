//! The part of DAT 2.0 that we use. A test checks it against the installed headers.

mod declare;
mod status;

use std::ffi::{c_char, c_void};

use self::declare::{constants, functions, records};
pub use self::status::{Status, text};

/// Names an object of the provider's.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(*mut c_void);

// SAFETY: we never follow the pointer, and DAT's objects belong to no thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(std::ptr::null_mut());
}

constants! {
    DAT_VERSION_MAJOR: u32 = 2;
    DAT_NAME_MAX_LENGTH: usize = 256;
    DAT_TIMEOUT_INFINITE: u32 = !0;
    DAT_IA_FIELD_ALL: u64 = 0x3f_ffff_ffff;
    DAT_PROVIDER_FIELD_ALL: u64 = 0x7fff_ffff;
    DAT_CR_FIELD_PRIVATE_DATA_SIZE: u32 = 0x04;
    DAT_CR_FIELD_PRIVATE_DATA: u32 = 0x08;
    DAT_EXTENSION_IB: u32 = 1;
    DAT_CLOSE_ABRUPT_FLAG: u32 = 0;
    DAT_CLOSE_GRACEFUL_FLAG: u32 = 1;
    DAT_COMPLETION_DEFAULT_FLAG: u32 = 0;
    DAT_CONNECT_DEFAULT_FLAG: u32 = 0;
    DAT_PSP_CONSUMER_FLAG: u32 = 0;
    DAT_QOS_BEST_EFFORT: u32 = 0;
    DAT_SERVICE_TYPE_RC: u32 = 0;
    DAT_MEM_TYPE_VIRTUAL: u32 = 0;
    DAT_VA_TYPE_VA: u32 = 0;
    DAT_MEM_PRIV_LOCAL_READ_FLAG: u32 = 0x01;
    DAT_MEM_PRIV_REMOTE_READ_FLAG: u32 = 0x02;
    DAT_MEM_PRIV_LOCAL_WRITE_FLAG: u32 = 0x10;
    DAT_MEM_PRIV_REMOTE_WRITE_FLAG: u32 = 0x20;
    DAT_EVD_SOFTWARE_FLAG: u32 = 0x01;
    DAT_EVD_CR_FLAG: u32 = 0x10;
    DAT_EVD_DTO_FLAG: u32 = 0x20;
    DAT_EVD_CONNECTION_FLAG: u32 = 0x40;
    DAT_EP_STATE_UNCONNECTED: u32 = 0;
    DAT_EP_STATE_ACTIVE_CONNECTION_PENDING: u32 = 6;
    DAT_EP_STATE_CONNECTED: u32 = 9;
    DAT_EP_STATE_DISCONNECTED: u32 = 11;
    DAT_DTO_SUCCESS: u32 = 0;
    DAT_DTO_COMPLETION_EVENT: u32 = 0x1;
    DAT_CONNECTION_REQUEST_EVENT: u32 = 0x2001;
    DAT_CONNECTION_EVENT_ESTABLISHED: u32 = 0x4001;
    DAT_CONNECTION_EVENT_NON_PEER_REJECTED: u32 = 0x4003;
    DAT_CONNECTION_EVENT_UNREACHABLE: u32 = 0x4008;
    DAT_ASYNC_ERROR_IA_CATASTROPHIC: u32 = 0x8002;
    DAT_SOFTWARE_EVENT: u32 = 0x10001;
    DAT_IB_DTO_EVENT: u32 = 0x40000;
    DAT_IB_RDMA_WRITE_IMMED_OP: i32 = 2;
    DAT_IB_RDMA_WRITE_IMMED_DATA: u32 = 3;
    DAT_TYPE_MASK: u32 = 0x3fff_0000;
    DAT_CONN_QUAL_IN_USE: u32 = 0x2_0000;
    DAT_INSUFFICIENT_RESOURCES: u32 = 0x3_0000;
}

records! {
    struct ProviderInfo = DAT_PROVIDER_INFO {
        ia_name: [u8; DAT_NAME_MAX_LENGTH],
        dapl_version_major: u32,
        dapl_version_minor: u32,
        is_thread_safe: u32,
    }
    struct NamedAttr = DAT_NAMED_ATTR {
        name: *const c_char,
        value: *const c_char,
    }
    struct IaAttr = DAT_IA_ATTR {
        adapter_name: [u8; DAT_NAME_MAX_LENGTH],
        _vendor: [u8; DAT_NAME_MAX_LENGTH],
        _versions: [u32; 4],
        ia_address_ptr: *const libc::sockaddr,
        max_eps: i32,
        max_dto_per_ep: i32,
        max_rdma_read_per_ep_in: i32,
        max_rdma_read_per_ep_out: i32,
        max_evds: i32,
        max_evd_qlen: i32,
        _segments_and_regions: [i32; 2],
        max_lmr_block_size: u32,
        max_lmr_virtual_address: u64,
        max_pzs: i32,
        max_message_size: u32,
        max_rdma_size: u32,
        max_rmrs: i32,
        max_rmr_target_address: u64,
        _others: [u32; 10],
        extension_supported: u32,
        _extension_version_and_count: [i32; 2],
        _named: [usize; 3],
    }
    struct ProviderAttr = DAT_PROVIDER_ATTR {
        provider_name: [u8; DAT_NAME_MAX_LENGTH],
        _versions_and_models: [u32; 8],
        is_thread_safe: u32,
        max_private_data_size: i32,
        _features: [u32; 45],
        lmr_sync_req: u32,
        dto_async_return_guaranteed: u32,
        rdma_write_for_rdma_read_req: u32,
        _others: [u32; 5],
        num_provider_specific_attr: i32,
        provider_specific_attr: *const NamedAttr,
    }
    struct EpAttr = DAT_EP_ATTR {
        service_type: u32,
        max_message_size: u32,
        max_rdma_size: u32,
        qos: u32,
        recv_completion_flags: u32,
        request_completion_flags: u32,
        max_recv_dtos: i32,
        max_request_dtos: i32,
        max_recv_iov: i32,
        max_request_iov: i32,
        max_rdma_read_in: i32,
        max_rdma_read_out: i32,
        srq_soft_hw: i32,
        max_rdma_read_iov: i32,
        max_rdma_write_iov: i32,
        ep_transport_specific_count: i32,
        _named: [usize; 3],
    }
    struct CrParam = DAT_CR_PARAM {
        remote_ia_address_ptr: *const libc::sockaddr,
        remote_port_qual: u64,
        private_data_size: i32,
        private_data: *const u8,
        local_ep_handle: Handle,
    }
    struct Agent = DAT_OS_WAIT_PROXY_AGENT {
        instance_data: *const c_void,
        proxy_agent_func: Option<unsafe extern "C" fn(*const c_void, Handle)>,
    }
    struct Region = DAT_REGION_DESCRIPTION {
        for_va: *mut u8,
        _shared_memory_id: usize,
    }
    struct Cookie = DAT_DTO_COOKIE {
        as_64: u64,
    }
    struct Local = DAT_LMR_TRIPLET {
        virtual_address: u64,
        segment_length: u32,
        lmr_context: u32,
    }
    struct Remote = DAT_RMR_TRIPLET {
        virtual_address: u64,
        segment_length: u32,
        rmr_context: u32,
    }
    struct Transfer = DAT_DTO_COMPLETION_EVENT_DATA {
        ep_handle: Handle,
        user_cookie: Cookie,
        status: u32,
        transfered_length: u32,
        _operation_and_key: [u32; 2],
    }
    struct Arrival = DAT_CR_ARRIVAL_EVENT_DATA {
        sp_handle: Handle,
        local_ia_address_ptr: *const libc::sockaddr,
        conn_qual: u64,
        cr_handle: Handle,
        truncate_flag: u32,
    }
    struct Connection = DAT_CONNECTION_EVENT_DATA {
        ep_handle: Handle,
        private_data_size: i32,
        private_data: *const u8,
    }
    union EventData = DAT_EVENT_DATA {
        dto_completion_event_data: Transfer,
        cr_arrival_event_data: Arrival,
        connect_event_data: Connection,
    }
    struct Event = DAT_EVENT {
        event_number: u32,
        evd_handle: Handle,
        event_data: EventData,
        event_extension_data: [u32; 16],
    }
}

functions! {
    fn dat_strerror(status: u32, major: *mut *const c_char, minor: *mut *const c_char);
    fn dat_registry_list_providers(most: i32, found: *mut i32, list: *mut *mut ProviderInfo);
    fn dat_ia_openv(name: *mut c_char, errors_len: i32, errors: *mut Handle, ia: *mut Handle,
        major: u32, minor: u32, thread_safe: u32);
    fn dat_ia_query(ia: Handle, errors: *mut Handle, ia_mask: u64, ia_attr: *mut IaAttr,
        provider_mask: u64, provider_attr: *mut ProviderAttr);
    fn dat_ia_close(ia: Handle, flags: u32);
    fn dat_pz_create(ia: Handle, pz: *mut Handle);
    fn dat_pz_free(pz: Handle);
    fn dat_lmr_create(ia: Handle, kind: u32, region: Region, len: u64, pz: Handle, privileges: u32,
        addressing: u32, lmr: *mut Handle, local_key: *mut u32, remote_key: *mut u32,
        registered_len: *mut u64, registered_address: *mut u64);
    fn dat_lmr_free(lmr: Handle);
    fn dat_cno_create(ia: Handle, agent: Agent, cno: *mut Handle);
    fn dat_cno_modify_agent(cno: Handle, agent: Agent);
    fn dat_cno_wait(cno: Handle, microseconds: u32, evd: *mut Handle);
    fn dat_cno_free(cno: Handle);
    fn dat_evd_create(ia: Handle, len: i32, cno: Handle, flags: u32, evd: *mut Handle);
    fn dat_evd_modify_cno(evd: Handle, cno: Handle);
    fn dat_evd_enable(evd: Handle);
    fn dat_evd_disable(evd: Handle);
    fn dat_evd_dequeue(evd: Handle, event: *mut Event);
    fn dat_evd_post_se(evd: Handle, event: *const Event);
    fn dat_evd_free(evd: Handle);
    fn dat_psp_create(ia: Handle, qualifier: u64, evd: Handle, flags: u32, psp: *mut Handle);
    fn dat_psp_free(psp: Handle);
    fn dat_cr_query(cr: Handle, mask: u32, param: *mut CrParam);
    fn dat_cr_accept(cr: Handle, ep: Handle, private_len: i32, private: *mut c_void);
    fn dat_cr_reject(cr: Handle, private_len: i32, private: *mut c_void);
    fn dat_ep_create(ia: Handle, pz: Handle, receives: Handle, requests: Handle, news: Handle,
        attr: *const EpAttr, ep: *mut Handle);
    fn dat_ep_connect(ep: Handle, address: *mut libc::sockaddr, qualifier: u64, microseconds: u32,
        private_len: i32, private: *mut c_void, qos: u32, flags: u32);
    fn dat_ep_get_status(ep: Handle, state: *mut u32, in_idle: *mut u32, out_idle: *mut u32);
    fn dat_ep_post_send(ep: Handle, pieces: i32, local: *mut Local, cookie: Cookie, flags: u32);
    fn dat_ep_post_recv(ep: Handle, pieces: i32, local: *mut Local, cookie: Cookie, flags: u32);
    fn dat_ep_post_rdma_read(ep: Handle, pieces: i32, local: *mut Local, cookie: Cookie,
        remote: *const Remote, flags: u32);
    fn dat_ep_post_rdma_write(ep: Handle, pieces: i32, local: *mut Local, cookie: Cookie,
        remote: *const Remote, flags: u32);
    fn dat_ep_disconnect(ep: Handle, flags: u32);
    fn dat_ep_reset(ep: Handle);
    fn dat_ep_free(ep: Handle);
}

unsafe extern "C" {
    pub fn dat_extension_op(handle: Handle, operation: i32, ...) -> Status;
}
