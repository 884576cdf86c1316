from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st
from support import START

from physiostream.monitor import Reject, Sample
from physiostream.monitor.ingest.receipts import MAX_RANGES, receipts
from physiostream.monitor.state.memory_log import MemoryLog


class CountingLog(MemoryLog):
    writes = 0

    def put_note(self, *note):
        self.writes += 1
        super().put_note(*note)


def sample(seq, subject="p01", device="", boot=""):
    return Sample(subject, "glucose", START, 100, device, seq=seq, boot=boot)


def numbers(ranges):
    """Also checks that they are sorted and separate."""
    assert all(first <= last for first, last in ranges)
    assert all(one[1] + 1 < other[0] for one, other in pairwise(ranges))
    return {seq for first, last in ranges for seq in range(first, last + 1)}


@settings(max_examples=300)
@given(st.lists(st.dictionaries(st.integers(0, 30), st.sampled_from(["stored", "unread", "conflict"]), min_size=1)))
def test_ranges_say_what_plain_sets_say(batches):
    log, stored, refused = MemoryLog(), set(), set()
    log.append_samples([sample(None)])
    for batch in batches:
        fed = [sample(seq) for seq, fate in batch.items() if fate != "unread"]
        rejects = [sample(seq).reject(fate, "") for seq, fate in batch.items() if fate != "stored"]
        stored |= {seq for seq, fate in batch.items() if fate == "stored"}
        refused = (refused | set(batch)) - stored
        (receipt,) = receipts(log, fed, rejects)
        assert (numbers(receipt.stored), numbers(receipt.refused)) == (stored, refused)
        assert numbers(receipt.missing) == set(range(1, max(stored | refused))) - stored - refused


def test_each_subject_device_and_boot_counts_alone():
    fed = [sample(1), sample(2, "p02"), sample(3, device="a"), sample(4, boot="a"), sample(None)]
    assert [one.stored for one in receipts(MemoryLog(), fed, [])] == [[(seq, seq)] for seq in (1, 2, 3, 4)]


def test_a_batch_costs_one_write_and_its_resend_none():
    log, fed = CountingLog(), [sample(seq) for seq in range(1, 1000)]
    assert list(receipts(log, fed, [])) == list(receipts(log, fed, []))
    assert log.writes == 1


def test_a_forgotten_range_is_confirmed_when_it_is_resent():
    log = MemoryLog()
    list(receipts(log, [sample(2 * step + 1) for step in range(10 * MAX_RANGES)], []))
    (receipt,) = receipts(log, [sample(1)], [])
    assert receipt.stored[0] == (1, 1)
    assert len(receipt.stored) == MAX_RANGES + 1


def test_a_subject_without_samples_gets_a_receipt_and_leaves_nothing():
    log = CountingLog()
    (receipt,) = receipts(log, [], [Reject("p01", "erased", "", seq=2**53)])
    assert (receipt.refused, receipt.missing, log.writes) == ([(2**53, 2**53)], [(1, 2**53 - 1)], 0)
