package slab

import (
	"encoding/binary"
	"math/bits"
)

const (
	pageBytesMin = 64 << 10
	// A larger block has a page to itself. From this size on, Go's allocator gives
	// an object whole runtime pages, which it can return to the system.
	sharedBytesMax   = 32 << 10
	runtimePageBytes = 8 << 10
	// Blocks up to this size come in steps of 8 bytes, and larger ones in 16
	// steps for each doubling.
	linearBytesMax = 256
	// Emptied pages kept for reuse; the collector gets the rest.
	sparePagesMax = 16
)

// Ref names a block in a Bytes, by its page and its offset. The zero Ref is never
// handed out; once anything has been allocated it reads as 8 zero bytes.
type Ref uint64

const (
	// RefBits is the size of a Ref. It allows for more than a terabyte.
	RefBits = 40
	// offsetBits hold a multiple of blockAlignment in a page of up to 256 KiB.
	offsetBits     = 15
	blockAlignment = 8
)

func newRef(page, offset uint32) Ref { return Ref(page)<<offsetBits | Ref(offset/blockAlignment) }

func (ref Ref) page() uint32 { return uint32(ref >> offsetBits) }

func (ref Ref) offset() uint32 { return uint32(ref) % (1 << offsetBits) * blockAlignment }

// Bytes holds blocks of any size. Each page is cut into blocks of one size
// class, and is dropped once it is empty. The zero value is ready to use.
type Bytes struct {
	pages     []page // index 0 is for the zero Ref
	freePages []uint32
	classes   []sizeClass
	spare     [][]byte

	heldBytes int // of all pages
	freeBytes int // of their unused blocks
	// slackBytes is one page of each shared class in use. Relocate cannot free that much.
	slackBytes int
}

type page struct {
	data       []byte
	blockBytes uint32
	usedCount  uint32
	fresh      uint32 // offset of the first block never used
	freed      uint32 // 1 + offset of a freed block, which begins with the next such link
	prev, next uint32 // in its class's list of partial pages
	// isEvacuating says that Relocate is emptying the page, so Alloc does not use it.
	isEvacuating bool
}

type sizeClass struct {
	pageBytes, blocksPerPage int
	firstPartial             uint32 // the page that Alloc uses
	// spareCount is the unused blocks of partial pages, less those that the blocks
	// of evacuating pages will take.
	spareCount int
}

func (p *page) isFull() bool { return p.freed == 0 && int(p.fresh+p.blockBytes) > len(p.data) }

func classify(size int) (class int, blockBytes uint32) {
	last := uint32(max(size, 1) - 1)
	shift := bits.Len32(last|(linearBytesMax-1)) - 5
	return (shift-3)*16 + int(last>>shift), (last>>shift + 1) << shift
}

// GetBlockBytes returns the memory that a block of the given size takes.
func GetBlockBytes(size int) int {
	_, blockBytes := classify(size)
	if blockBytes > sharedBytesMax {
		return getPageBytes(int(blockBytes))
	}
	return int(blockBytes)
}

// getPageBytes returns a size of which blocks of a shared class leave at most 1/32 over.
func getPageBytes(blockBytes int) int {
	if blockBytes > sharedBytesMax {
		return (blockBytes + runtimePageBytes - 1) &^ (runtimePageBytes - 1)
	}
	pageBytes := pageBytesMin
	for pageBytes%blockBytes > pageBytes/32 {
		pageBytes += runtimePageBytes
	}
	return pageBytes
}

// At gives a block, which is at least as long as the size that was asked for.
func (b *Bytes) At(ref Ref) []byte {
	p := &b.pages[ref.page()]
	return p.data[ref.offset():][:p.blockBytes]
}

// HeldBytes is the memory of all pages.
func (b *Bytes) HeldBytes() int { return b.heldBytes }

// GetReclaimableBytes returns a lower bound of what calling Relocate for every
// block would free.
func (b *Bytes) GetReclaimableBytes() int { return max(b.freeBytes-b.slackBytes, 0) }

// Alloc gives a block, with arbitrary contents.
func (b *Bytes) Alloc(size int) Ref {
	class, blockBytes := classify(size)
	for class >= len(b.classes) {
		b.classes = append(b.classes, sizeClass{})
	}
	c := &b.classes[class]
	if c.firstPartial == 0 {
		b.addPage(c, blockBytes)
	}
	p := &b.pages[c.firstPartial]
	offset := p.fresh
	if p.freed != 0 {
		offset = p.freed - 1
		p.freed = binary.LittleEndian.Uint32(p.data[offset:])
	} else {
		p.fresh += blockBytes
	}
	ref := newRef(c.firstPartial, offset)
	p.usedCount++
	c.spareCount--
	b.freeBytes -= int(blockBytes)
	if p.isFull() {
		b.unlinkPage(c, p)
	}
	return ref
}

// Resize gives a block of the new size that begins with the first keep bytes
// of the old one. It is the same block if the class is the same.
func (b *Bytes) Resize(ref Ref, size, keep int) Ref {
	if _, blockBytes := classify(size); blockBytes == b.pages[ref.page()].blockBytes {
		return ref
	}
	return b.moveBlock(ref, size, keep)
}

func (b *Bytes) moveBlock(ref Ref, size, keep int) Ref {
	moved := b.Alloc(size)
	copy(b.At(moved), b.At(ref)[:keep])
	b.Free(ref)
	return moved
}

// Relocate moves a block if the other pages of its class have room for all of its
// page's blocks. The page is dropped once each of them has been relocated or freed.
func (b *Bytes) Relocate(ref Ref) (_ Ref, movedBytes int) {
	p := &b.pages[ref.page()]
	if !p.isEvacuating {
		if p.isFull() {
			return ref, 0
		}
		c := b.getClass(p)
		if c.spareCount < c.blocksPerPage || c.firstPartial == ref.page() {
			return ref, 0
		}
		b.unlinkPage(c, p)
		p.isEvacuating, c.spareCount = true, c.spareCount-c.blocksPerPage
	}
	movedBytes = int(p.blockBytes)
	return b.moveBlock(ref, movedBytes, movedBytes), movedBytes
}

// Free takes a block back.
func (b *Bytes) Free(ref Ref) {
	p := &b.pages[ref.page()]
	c := b.getClass(p)
	if p.isFull() {
		b.linkPage(c, ref.page())
	}
	binary.LittleEndian.PutUint32(p.data[ref.offset():], p.freed)
	p.freed = ref.offset() + 1
	c.spareCount++
	b.freeBytes += int(p.blockBytes)
	if p.usedCount--; p.usedCount == 0 {
		b.dropPage(c, ref.page())
	}
}

func (b *Bytes) getClass(p *page) *sizeClass {
	class, _ := classify(int(p.blockBytes))
	return &b.classes[class]
}

// linkPage and unlinkPage may write the links of page 0, which nothing reads.
func (b *Bytes) linkPage(c *sizeClass, index uint32) {
	p := &b.pages[index]
	p.prev, p.next = 0, c.firstPartial
	b.pages[p.next].prev, c.firstPartial = index, index
}

func (b *Bytes) unlinkPage(c *sizeClass, p *page) {
	if b.pages[p.next].prev = p.prev; p.prev == 0 {
		c.firstPartial = p.next
	} else {
		b.pages[p.prev].next = p.next
	}
}

func (b *Bytes) addPage(c *sizeClass, blockBytes uint32) {
	if c.pageBytes == 0 {
		c.pageBytes, c.blocksPerPage = getPageBytes(int(blockBytes)), 1
		if blockBytes <= sharedBytesMax {
			c.blocksPerPage, b.slackBytes = c.pageBytes/int(blockBytes), b.slackBytes+c.pageBytes
		}
	}
	added := page{blockBytes: blockBytes}
	if last := len(b.spare) - 1; last >= 0 && c.pageBytes == pageBytesMin {
		added.data, b.spare[last], b.spare = b.spare[last], nil, b.spare[:last]
	} else {
		added.data = make([]byte, c.pageBytes)
	}
	if len(b.pages) == 0 {
		b.pages = []page{{data: make([]byte, blockAlignment), blockBytes: blockAlignment}}
	}
	index := uint32(len(b.pages))
	if last := len(b.freePages) - 1; last >= 0 {
		index, b.freePages = b.freePages[last], b.freePages[:last]
		b.pages[index] = added
	} else {
		b.pages = append(b.pages, added)
	}
	b.linkPage(c, index)
	c.spareCount += c.blocksPerPage
	b.heldBytes += c.pageBytes
	b.freeBytes += c.blocksPerPage * int(blockBytes)
}

func (b *Bytes) dropPage(c *sizeClass, index uint32) {
	p := &b.pages[index]
	if !p.isEvacuating {
		b.unlinkPage(c, p)
		c.spareCount -= c.blocksPerPage
	}
	if len(p.data) == pageBytesMin && len(b.spare) < sparePagesMax {
		b.spare = append(b.spare, p.data)
	}
	b.heldBytes -= c.pageBytes
	b.freeBytes -= c.blocksPerPage * int(p.blockBytes)
	*p, b.freePages = page{}, append(b.freePages, index)
}
