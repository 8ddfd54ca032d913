// Package slab keeps many small things in a few large pages, addressed by
// integer. The collector has next to nothing to scan, growth never copies what
// is stored, and what is freed is used again or compacted away.
package slab

import (
	"math/bits"
	"unsafe"
)

const (
	poolPageItems = 1024
	// poolReserveItems is how many ids Compact keeps ready for Alloc, which cannot
	// use those of packed pages.
	poolReserveItems = 16 * poolPageItems
)

// Pool holds items of one type under ids of another. Id 0 is never handed out,
// so it can mean "none"; once anything has been allocated it reads as a zero
// item, as does every freed id. An id never changes, and a pointer to an item is
// valid until the next Compact. The zero Pool is empty.
type Pool[ID ~uint32, T any] struct {
	pages  []poolPage[T]
	usages []pageUsage // by page; apart, so that At touches less memory

	partialPages []uint32 // has every unpacked page with a free id, and may have others
	packedPages  []uint32

	usedCount   int // including id 0
	capacity    int // the number of items that have memory
	freeCount   int // of ids in unpacked pages
	compactNext int // the page that Compact examines next
}

// poolPage is unpacked if it has memory for all of its ids. A packed one has a
// zero item at position 0, which its free ids share, and then the used ones.
type poolPage[T any] struct {
	items     []T
	positions *[poolPageItems]uint16 // in items, by id
}

type pageUsage struct {
	used          [poolPageItems / 64]uint64
	usedCount     uint16
	firstFreeWord uint8 // no earlier word of used has a zero bit
	isListed      bool  // in partialPages
}

// Pages that are unpacked or empty share these positions.
var unpackedPositions, emptyPositions [poolPageItems]uint16

func init() {
	for i := range unpackedPositions {
		unpackedPositions[i] = uint16(i)
	}
}

func (page *poolPage[T]) isPacked() bool { return page.positions != &unpackedPositions }

// At gives the item with the id.
func (p *Pool[ID, T]) At(id ID) *T {
	page := &p.pages[id/poolPageItems]
	return &page.items[page.positions[id%poolPageItems]]
}

// Len is the number of items in use.
func (p *Pool[ID, T]) Len() int { return max(p.usedCount-1, 0) }

// Top is an upper bound of the ids handed out. At accepts all up to it.
func (p *Pool[ID, T]) Top() ID { return ID(max(len(p.pages)*poolPageItems-1, 0)) }

// HeldBytes is the memory of the items, used or not.
func (p *Pool[ID, T]) HeldBytes() int { return p.capacity * p.getItemBytes() }

func (p *Pool[ID, T]) getItemBytes() int { return int(unsafe.Sizeof(*new(T))) }

// After gives the lowest id in use above id, or 0 if there is none.
func (p *Pool[ID, T]) After(id ID) ID {
	for at := int(id) + 1; at/poolPageItems < len(p.pages); {
		usage := &p.usages[at/poolPageItems]
		if usage.usedCount == 0 {
			at += poolPageItems - at%poolPageItems
		} else if word := usage.used[at%poolPageItems/64] >> (at % 64); word != 0 {
			return ID(at + bits.TrailingZeros64(word))
		} else {
			at += 64 - at%64
		}
	}
	return 0
}

// Alloc gives a zero item.
func (p *Pool[ID, T]) Alloc() (ID, *T) {
	index := p.findPartialPage()
	usage := &p.usages[index]
	for ^usage.used[usage.firstFreeWord] == 0 {
		usage.firstFreeWord++
	}
	word := &usage.used[usage.firstFreeWord]
	bit := bits.TrailingZeros64(^*word)
	*word |= 1 << bit
	usage.usedCount++
	p.usedCount++
	p.freeCount--
	position := int(usage.firstFreeWord)*64 + bit
	if index == 0 && position == 0 {
		return p.Alloc()
	}
	return ID(index)*poolPageItems + ID(position), &p.pages[index].items[position]
}

func (p *Pool[ID, T]) findPartialPage() uint32 {
	for last := len(p.partialPages) - 1; last >= 0; last-- {
		index := p.partialPages[last]
		if p.usages[index].usedCount < poolPageItems && !p.pages[index].isPacked() {
			return index
		}
		p.partialPages, p.usages[index].isListed = p.partialPages[:last], false
	}
	index := uint32(len(p.pages))
	p.pages = append(p.pages, poolPage[T]{make([]T, poolPageItems), &unpackedPositions})
	p.usages = append(p.usages, pageUsage{})
	p.capacity += poolPageItems
	p.addFreeIDs(index, poolPageItems)
	return index
}

func (p *Pool[ID, T]) addFreeIDs(index uint32, count int) {
	p.freeCount += count
	if usage := &p.usages[index]; !usage.isListed {
		p.partialPages, usage.isListed = append(p.partialPages, index), true
	}
}

// Free zeroes an item and takes its id back.
func (p *Pool[ID, T]) Free(id ID) {
	var zero T
	*p.At(id) = zero
	index, word := uint32(id/poolPageItems), uint8(id%poolPageItems/64)
	usage := &p.usages[index]
	usage.used[word] &^= 1 << (id % 64)
	usage.usedCount--
	usage.firstFreeWord = min(usage.firstFreeWord, word)
	p.usedCount--
	if !p.pages[index].isPacked() {
		p.addFreeIDs(index, 1)
	}
}

// Compact examines one page, and may move its items. It returns about the number
// of bytes that it touched, or 0 if there is nothing to do.
func (p *Pool[ID, T]) Compact() (work int) {
	const examineWork = 16
	if last := len(p.packedPages) - 1; last >= 0 && p.freeCount < poolReserveItems {
		p.unpackPage(p.packedPages[last])
		p.packedPages = p.packedPages[:last]
		return poolPageItems * p.getItemBytes()
	}
	// The pages that shouldPack rejects cannot waste this much, so compaction ends.
	if p.capacity-p.usedCount <= 2*poolReserveItems+p.usedCount/6 {
		return 0
	}
	index := uint32(p.compactNext)
	p.compactNext = (p.compactNext + 1) % len(p.pages)
	if !p.shouldPack(index) {
		return examineWork
	}
	p.packPage(index)
	return 2*poolPageItems + len(p.pages[index].items)*p.getItemBytes()
}

func (page *poolPage[T]) getCapacity() int {
	if page.isPacked() {
		return len(page.items) - 1
	}
	return poolPageItems
}

func (p *Pool[ID, T]) shouldPack(index uint32) bool {
	page := &p.pages[index]
	unusedCount := page.getCapacity() - int(p.usages[index].usedCount)
	return unusedCount > page.getCapacity()/8 && (page.isPacked() || p.freeCount-unusedCount >= poolReserveItems)
}

func (p *Pool[ID, T]) packPage(index uint32) {
	old, usage := p.pages[index], &p.usages[index]
	packed := poolPage[T]{make([]T, 1, 1+usage.usedCount), &emptyPositions}
	if usage.usedCount > 0 {
		packed.positions = new([poolPageItems]uint16)
	}
	for wordIndex, word := range usage.used {
		for ; word != 0; word &= word - 1 {
			i := wordIndex*64 + bits.TrailingZeros64(word)
			packed.positions[i] = uint16(len(packed.items))
			packed.items = append(packed.items, old.items[old.positions[i]])
		}
	}
	unusedCount := old.getCapacity() - int(usage.usedCount)
	p.pages[index], p.capacity = packed, p.capacity-unusedCount
	if !old.isPacked() {
		p.packedPages, p.freeCount = append(p.packedPages, index), p.freeCount-unusedCount
	}
}

func (p *Pool[ID, T]) unpackPage(index uint32) {
	old, items := p.pages[index], make([]T, poolPageItems)
	for i, position := range old.positions {
		if position != 0 {
			items[i] = old.items[position]
		}
	}
	p.pages[index] = poolPage[T]{items, &unpackedPositions}
	p.capacity += poolPageItems - old.getCapacity()
	p.addFreeIDs(index, poolPageItems-int(p.usages[index].usedCount))
}
