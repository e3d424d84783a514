"""The prefix cache: a tree of token runs, and the pages that hold their keys and values.

This is bookkeeping only. It deals in slot numbers; the back end owns the memory that they index.
"""

from array import array
from collections import OrderedDict
from itertools import compress, count
from operator import ne
from typing import TypeAlias

from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.runtime.states import StateAllocator
from riparian.kernels.protocol import PAGE

Slots: TypeAlias = "array[int]"


def pages_for(tokens: int) -> int:
    """Returns the number of pages that hold this many tokens."""
    return -(-tokens // PAGE)


def common_length(first: TokenIds, second: TokenIds) -> int:
    """Returns the length of the longest prefix that two runs of tokens share."""
    differing_indices = compress(count(), map(ne, first, second))  # These iterators keep the loop in C.
    return next(differing_indices, min(len(first), len(second)))


class Node:
    """A run of tokens. `path` has the slot of every position from the root through its last token.

    One child may continue in the free slots of its parent's last page. So a chain of short events wastes no slots, and
    a split copies nothing. A page belongs to the node that has its first slot. That node outlives the others on the
    page.
    """

    __slots__ = ("children", "parent", "path", "tail_taken", "tokens")

    def __init__(self, parent: "Node | None", tokens: TokenIds, path: Slots) -> None:
        self.parent = parent
        self.tokens = tokens
        self.path = path
        self.children: dict[int, Node] = {}  # The key is the child's first token.
        self.tail_taken = False  # It is true while a child uses the rest of this node's last page.

    @property
    def own_slots(self) -> Slots:
        """Returns the slots of this node's tokens, without those of its ancestors."""
        return self.path[len(self.path) - len(self.tokens) :]


class Cache:
    """A radix tree of the token sequences whose keys and values are kept, on at most `capacity` pages."""

    def __init__(self, capacity: int, states: int = 0) -> None:
        self.capacity = capacity
        self.states = StateAllocator(states)
        # A page is known by its first slot. This has the slots of every page that was ever used.
        self._page_slots: dict[int, Slots] = {}
        # The least recently used node comes first, and a parent comes after its children.
        self._eviction_order: OrderedDict[Node, None] = OrderedDict()
        self.clear()

    def __del__(self) -> None:
        self._unlink()

    def _unlink(self) -> None:
        """Breaks the cycles between parents and children, so that the nodes and their frames are freed at once."""
        for node in self._eviction_order:
            node.parent = None

    def clear(self) -> None:
        self._unlink()
        self.states.clear()
        self.root = Node(None, (), array("i"))
        self._free_pages = sorted(self._page_slots, reverse=True)
        self._eviction_order.clear()

    @property
    def used(self) -> int:
        """Returns the number of pages in use."""
        return len(self._page_slots) - len(self._free_pages)

    def allocate(self, count: int) -> Slots:
        """Returns `count` slots on pages of their own."""
        slots = array("i")
        for _ in range(pages_for(count)):
            # The page that was freed last is taken first, because the processor's cache may still have it.
            first = self._free_pages.pop() if self._free_pages else len(self._page_slots) * PAGE
            if first not in self._page_slots:
                assert len(self._page_slots) < self.capacity, "the engine makes room before it allocates"
                self._page_slots[first] = array("i", range(first, first + PAGE))
            slots += self._page_slots[first]
        del slots[count:]
        return slots

    def release(self, slots: Slots) -> None:
        """Frees the pages that begin within `slots`."""
        if slots:
            first_page_start = -slots[0] % PAGE
            self._free_pages.extend(reversed(slots[first_page_start::PAGE]))

    def match(self, tokens: TokenIds) -> Node:
        """Returns the node at which the longest cached prefix of `tokens` ends. It splits a node if need be."""
        node = self.root
        depth = 0
        while depth < len(tokens):
            child = node.children.get(tokens[depth])
            if child is None:
                break
            wanted = tokens[depth : depth + len(child.tokens)]
            node = child if wanted == child.tokens else self._split(child, common_length(wanted, child.tokens))
            depth = len(node.path)
        return node

    def nearest_state(self, node: Node) -> Node:
        """Returns the last node on the path to `node` from which a recurrent layer can go on, which may be the root."""
        while node.parent is not None and node not in self.states:
            node = node.parent
        return node

    def _split(self, node: Node, length: int) -> Node:
        """Moves a node's first `length` tokens into a new parent, and returns that parent."""
        assert node.parent is not None
        end = len(node.parent.path) + length
        upper = Node(node.parent, node.tokens[:length], node.path[:end])
        node.parent.children[node.tokens[0]] = upper
        node.parent = upper
        node.tokens = node.tokens[length:]
        upper.children[node.tokens[0]] = node
        upper.tail_taken = node.path[end] % PAGE != 0
        self.touch(upper)
        return upper

    def extend(self, parent: Node, tokens: TokenIds) -> Node:
        """Returns a new child of `parent`. The caller must fill its slots before anything attends to them."""
        tail = array("i")
        if parent.path and not parent.tail_taken:
            next_slot = parent.path[-1] + 1
            left_on_page = -next_slot % PAGE
            tail.extend(range(next_slot, next_slot + min(left_on_page, len(tokens))))
            parent.tail_taken = bool(tail)
        path = parent.path + tail + self.allocate(len(tokens) - len(tail))
        node = Node(parent, tokens, path)
        parent.children[tokens[0]] = node
        self.touch(node)
        return node

    def touch(self, node: Node) -> None:
        """Marks a node and its ancestors as the most recently used."""
        while node.parent is not None:
            self._eviction_order[node] = None
            self._eviction_order.move_to_end(node)
            node = node.parent

    def trim(self, pages: int, keep: Node | None = None) -> None:
        """Evicts the least recently used nodes until `pages` are in use, or only the path to `keep` is left."""
        if keep is not None:
            self.touch(keep)
        while self.used > pages and self._eviction_order:
            oldest = next(iter(self._eviction_order))
            if oldest is keep:
                break
            self._evict(oldest)

    def _evict(self, leaf: Node) -> None:
        assert leaf.parent is not None
        del self._eviction_order[leaf]
        del leaf.parent.children[leaf.tokens[0]]
        self.states.forget(leaf)
        slots = leaf.own_slots
        self.release(slots)
        if slots[0] % PAGE != 0:  # It began on its parent's last page.
            leaf.parent.tail_taken = False

    def check(self) -> None:
        """Raises unless, between batches, every page is either free or one node's, and no slot has two tokens."""
        nodes = list(self.root.children.values())
        for node in nodes:
            nodes.extend(node.children.values())
        slots = [slot for node in nodes for slot in node.own_slots]
        owned_pages = [slot for slot in slots if slot % PAGE == 0]
        rank = {node: index for index, node in enumerate(self._eviction_order)}
        self.states.check(set(nodes))
        assert len(set(slots)) == len(slots), "two tokens share a slot"
        assert sorted(owned_pages + self._free_pages) == sorted(self._page_slots), "a page is lost, or has two owners"
        assert {slot - slot % PAGE for slot in slots} == set(owned_pages), "a token lies on a free page"
        assert set(nodes) == set(rank), "the tree and the eviction order differ"
        assert all(rank[child] < rank[node] for node in nodes for child in node.children.values()), "a parent is older"
