//! One endpoint under many threads and tasks.

mod common;

use std::os::fd::{BorrowedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use common::{PATIENCE, Pair, first_port, pattern};
use rerail_drivers::{
    Awaited, Completed, Endpoint, Envelope, Error, Layout, Message, PeerEnd, PeerId, Request,
    RequestError, Selector, SharedEndpoint,
};
use tokio::io::unix::AsyncFd;

type Share = fn(Endpoint) -> Result<SharedEndpoint, Error>;

const PLAIN: Share = SharedEndpoint::new;
const THREADED: Share = SharedEndpoint::with_progress_thread;

/// An endpoint, and what it calls the other one.
struct End(SharedEndpoint, PeerId);

fn share(pair: Pair, a: Share, b: Share) -> (End, End) {
    (End(a(pair.a).unwrap(), pair.to_b), End(b(pair.b).unwrap(), pair.to_a))
}

impl End {
    fn send(&self, tag: u64, len: usize) -> Request<()> {
        self.0.send(Message::new(self.1, tag), pattern(tag, len)).unwrap()
    }

    fn receive(&self, tag: u64, len: usize) -> Request<Envelope> {
        self.0.receive(Selector::new(self.1, tag), vec![0; len]).unwrap()
    }

    #[track_caller]
    fn finish<T: 'static, B: Layout>(&self, request: Request<T, B>) -> Completed<T, B> {
        // A wait looks once more when its time is over, which would hide a lost wake-up.
        let began = Instant::now();
        let completed = self.0.wait_timeout(request, PATIENCE).ok();
        completed.filter(|_| began.elapsed() < PATIENCE).expect("stuck")
    }

    #[track_caller]
    fn expect(&self, tag: u64, len: usize) {
        assert!(self.finish(self.receive(tag, len)).bytes() == pattern(tag, len));
    }
}

#[track_caller]
fn eventually(mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < PATIENCE, "stuck");
        sleep(Duration::from_millis(1));
    }
}

#[test]
fn many_threads_send_and_wait_at_once() {
    for mode in [PLAIN, THREADED] {
        let (a, b) = &share(Pair::new(), mode, THREADED);
        scope(|scope| {
            for (tag, len) in (0..).zip([1, 100, 5000, 200_000]) {
                scope.spawn(move || {
                    for _ in 0..100 {
                        a.finish(a.send(tag, len)).result.unwrap();
                        a.expect(tag + 10, len);
                    }
                });
                scope.spawn(move || {
                    for _ in 0..100 {
                        b.expect(tag, len);
                        b.finish(b.send(tag + 10, len)).result.unwrap();
                    }
                });
            }
        });
    }
}

#[test]
fn a_wait_that_times_out_gives_its_request_back_and_hands_over() {
    let (a, b) = share(Pair::new(), THREADED, PLAIN);
    let late = scope(|scope| {
        scope.spawn(|| b.expect(2, 8));
        let timeouts = [0, 1, 20].map(Duration::from_millis).into_iter();
        let late = timeouts
            .fold(b.receive(1, 8), |late, timeout| b.0.wait_timeout(late, timeout).unwrap_err());
        a.send(2, 8);
        late
    });
    a.send(1, 8);
    assert_eq!(b.finish(late).bytes(), pattern(1, 8));
}

#[test]
fn a_condition_sees_a_message_that_no_receive_matches() {
    let (a, b) = share(Pair::new(), THREADED, PLAIN);
    a.send(1, 8);
    let unmatched = |endpoint: &mut Endpoint| Some(endpoint.usage().messages).filter(|&n| n > 0);
    assert_eq!(b.0.wait_for(Some(PATIENCE), unmatched), Some(1));
}

#[test]
fn blocking_waits_leave_the_callers_tokens_alone() {
    let (a, b) = share(Pair::new(), THREADED, THREADED);
    let watched = b.receive(1, 8);
    b.0.with(|endpoint| endpoint.watch(&watched, 77));
    a.send(1, 8);
    a.send(2, 8);
    b.expect(2, 8);
    assert_eq!(b.0.wait_for(Some(PATIENCE), Endpoint::next_completed), Some(77));
}

#[test]
fn the_batch_of_a_thread_that_went_away_leaves() {
    for mode in [PLAIN, THREADED] {
        let (a, b) = share(Pair::connected(), mode, PLAIN);
        a.0.with(Endpoint::poll);
        (0..10).for_each(|tag| _ = a.send(tag, 8));
        (0..10).for_each(|tag| b.expect(tag, 8));
    }
}

/// Ends this process's connections to a listener of ours, as a failing rail would.
fn cut(listener: std::net::SocketAddr) -> usize {
    let names = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let numbers = names.filter_map(|name| name.file_name().to_str()?.parse::<RawFd>().ok());
    let cut = numbers.filter(|&number| {
        // SAFETY: it may have closed, but is then only asked for its name. A socket with
        // this far address is one of the caller's endpoints, which nothing polls meanwhile.
        let socket = unsafe { BorrowedFd::borrow_raw(number) };
        rustix::net::getpeername(socket).is_ok_and(|far| far == Some(listener.into()))
            && rustix::net::shutdown(socket, rustix::net::Shutdown::Both).is_ok()
    });
    cut.count()
}

#[test]
fn a_sender_that_computes_delivers_although_its_link_is_cut() {
    let pair = Pair::connected();
    let listeners = [first_port(&pair.a), first_port(&pair.b)];
    let (a, b) = share(pair, THREADED, PLAIN);
    a.0.with(|endpoint| {
        endpoint.send_copy(Message::new(a.1, 1), &pattern(1, 8 << 20)).unwrap();
        assert!(listeners.map(cut).iter().sum::<usize>() > 0);
    });
    b.expect(1, 8 << 20);
    eventually(|| a.0.with(|endpoint| endpoint.links(a.1).any(|link| link.counters.restarts > 0)));
}

#[test]
fn a_panic_in_one_call_stops_no_other_thread() {
    let (a, b) = share(Pair::connected(), PLAIN, THREADED);
    scope(|scope| {
        scope.spawn(|| a.expect(3, 8));
        let in_condition = || a.0.wait_for::<()>(None, |_| panic!("on purpose"));
        assert!(catch_unwind(AssertUnwindSafe(in_condition)).is_err());
        let in_call = || {
            a.0.with(|endpoint| {
                for tag in [1, 2] {
                    endpoint.send_copy(Message::new(a.1, tag), &pattern(tag, 8)).unwrap();
                }
                panic!("on purpose")
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(in_call)).is_err());
        b.expect(2, 8);
        b.send(3, 8);
    });
}

#[test]
fn close_delivers_and_ends_other_threads_waits() {
    let (a, b) = share(Pair::new(), PLAIN, THREADED);
    let never = a.receive(9, 8);
    a.send(1, 1 << 20);
    scope(|scope| {
        let waiter = scope.spawn(|| a.finish(never).result);
        scope.spawn(|| b.expect(1, 1 << 20));
        assert_eq!(a.0.close(PATIENCE), Ok(()));
        assert_eq!(waiter.join().unwrap(), Err(RequestError::PeerEnded(PeerEnd::ClosedHere)));
    });
}

/// Runs a closure when it is first woken.
struct OnWake(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Wake for OnWake {
    fn wake(self: Arc<Self>) {
        let run = self.0.lock().unwrap().take();
        run.into_iter().for_each(|run| run());
    }
}

fn poll_once<F: Future + Unpin>(
    future: &mut F,
    on_wake: impl FnOnce() + Send + 'static,
) -> Poll<F::Output> {
    let waker = Waker::from(Arc::new(OnWake(Mutex::new(Some(Box::new(on_wake))))));
    pin!(future).poll(&mut Context::from_waker(&waker))
}

/// The file with the state of `end`'s progress thread, which is found by having it wake a task.
fn progress_thread_status(end: &End, far: &End) -> std::path::PathBuf {
    let (found, name) = mpsc::channel();
    let mut future = end.0.completion(end.receive(1, 8));
    let tell = move || found.send(std::fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
    assert!(poll_once(&mut future, tell).is_pending());
    far.send(1, 8);
    name.recv_timeout(PATIENCE).unwrap().join("status")
}

#[test]
fn the_idle_progress_thread_sleeps_and_goes_with_the_last_handle() {
    let (a, b) = share(Pair::new(), THREADED, THREADED);
    let (status, listener) =
        (progress_thread_status(&a, &b), a.0.with(|endpoint| first_port(endpoint)));
    a.0.close(PATIENCE).unwrap();
    let activity = || {
        let text = std::fs::read_to_string(&status).unwrap();
        let lines = text.lines().filter(|line| line.contains("ctxt") || line.starts_with("State"));
        lines.collect::<String>()
    };
    let falls_asleep = || {
        eventually(|| {
            let before = activity();
            sleep(Duration::from_millis(200));
            before.contains("sleeping") && activity() == before
        });
    };
    falls_asleep();
    let over = AtomicBool::new(false);
    scope(|scope| {
        scope.spawn(|| a.0.wait_for(Some(2 * PATIENCE), |_| over.load(Relaxed).then_some(())));
        falls_asleep();
        a.0.with(|_| over.store(true, Relaxed));
    });
    let last = a.0.clone();
    drop(a);
    assert!(std::net::TcpStream::connect(listener).is_ok());
    drop(last);
    eventually(|| !status.exists());
}

#[test]
fn a_waker_can_drop_the_last_handle_on_the_progress_thread() {
    let (a, b) = share(Pair::new(), THREADED, THREADED);
    let task = Arc::new(Mutex::new(Some(a.0.completion(a.receive(1, 8)))));
    let (theirs, (dropped, heard)) = (task.clone(), mpsc::channel());
    let drop_task = move || {
        drop::<Option<Awaited<Envelope>>>(theirs.lock().unwrap().take());
        dropped.send(()).unwrap();
    };
    assert!(poll_once(task.lock().unwrap().as_mut().unwrap(), drop_task).is_pending());
    drop(a);
    b.send(1, 8);
    heard.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn a_future_that_nothing_drives_says_so() {
    let (a, b) = share(Pair::new(), PLAIN, THREADED);
    let pump = a.0.pump();
    let (mut future, (woken, heard)) = (a.0.completion(a.receive(1, 8)), mpsc::channel());
    assert!(poll_once(&mut future, move || woken.send(()).unwrap()).is_pending());
    drop(pump);
    heard.try_recv().unwrap();
    let Poll::Ready(Err(undriven)) = poll_once(&mut future, || ()) else { panic!("it waits") };
    b.send(1, 8);
    assert_eq!(a.finish(undriven.request).bytes(), pattern(1, 8));
}

#[tokio::test]
async fn a_future_hears_that_a_layout_has_killed_the_progress_thread() {
    struct Faulty;
    impl Layout for Faulty {
        fn packed_len(&self) -> usize {
            8
        }
        fn pack(&self, _: usize, _: &mut [u8]) {}
        fn unpack(&mut self, _: usize, _: &[u8]) {
            panic!("on purpose")
        }
    }
    let (a, b) = share(Pair::new(), THREADED, THREADED);
    let _faulty = a.0.receive(Selector::new(a.1, 1), Faulty).unwrap();
    let bystander = a.0.completion(a.receive(2, 8));
    let (outcome, _) =
        tokio::join!(tokio::time::timeout(PATIENCE, bystander), async { b.send(1, 8) });
    assert!(outcome.unwrap().is_err());
}

#[tokio::test]
async fn tasks_await_requests_under_a_pump_and_a_progress_thread() {
    let (a, b) = share(Pair::new(), PLAIN, THREADED);
    // SAFETY: a pump keeps its one descriptor open for as long as it lives.
    let pump = unsafe { AsyncFd::register(a.0.pump()) }.unwrap();
    tokio::spawn(async move {
        while let Ok(mut ready) = pump.readable().await {
            if !pump.get_ref().turn() {
                ready.clear_ready();
            }
            tokio::task::yield_now().await;
        }
    });
    let mut tasks = tokio::task::JoinSet::new();
    for tag in 0..200 {
        let (from, to) = if tag % 2 == 0 { (&a, &b) } else { (&b, &a) };
        let len = tag as usize * 500;
        let receive = to.0.completion(to.receive(tag, len));
        let send = from.0.completion(from.send(tag, len));
        tasks.spawn(async move { assert!(receive.await.unwrap().bytes() == pattern(tag, len)) });
        tasks.spawn(async move { send.await.unwrap().result.unwrap() });
    }
    let began = Instant::now();
    tokio::time::timeout(PATIENCE, tasks.join_all()).await.unwrap();
    assert!(began.elapsed() < PATIENCE);
}

#[test]
fn the_send_of_a_dropped_future_is_delivered() {
    let (a, b) = share(Pair::new(), THREADED, PLAIN);
    let (woken, heard) = mpsc::channel();
    let mut future = a.0.completion(a.send(1, 1 << 20));
    assert!(poll_once(&mut future, move || woken.send(()).unwrap()).is_pending());
    drop(future);
    assert_eq!(heard.try_recv(), Err(mpsc::TryRecvError::Disconnected), "its waker is kept");
    b.expect(1, 1 << 20);
    eventually(|| a.0.with(|endpoint| endpoint.usage().sends == 0));
}
