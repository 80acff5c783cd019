// The page must decode a pasted descriptor and follow it by itself. A test holds this file equal to the Python model.

const CHUNK = 16;
const MEMORY_ROW = 128;
const WGMMA_BITS = 0xc00e3fff3fff3fffn;
const TCGEN05_BITS = WGMMA_BITS | (7n << 46n) | (1n << 52n) | (1n << 61n);
const WIDE = "128-wide";

// By bits 61-63, of which wgmma has only the upper two. `width` is the bytes in a line, and `lines` those in an atom.
const MODES = {
  0: { id: "0", label: "none", width: 16, lines: 8, bits: 0, base: 4, shift: 3 },
  6: { id: "32", label: "32B", width: 32, lines: 8, bits: 1, base: 4, shift: 3 },
  4: { id: "64", label: "64B", width: 64, lines: 8, bits: 2, base: 4, shift: 3 },
  2: { id: "128", label: "128B", width: 128, lines: 8, bits: 3, base: 4, shift: 3 },
  1: { id: WIDE, label: "128B, in 32-byte chunks", width: 128, lines: 4, bits: 2, base: 5, shift: 2 },
};

// CuTe's Swizzle<bits, base, shift>. Applying it twice undoes it.
function swizzled({ bits, base, shift }, address, baseOffset = 0) {
  return address ^ ((((address >> (base + shift)) - baseOffset) & ((1 << bits) - 1)) << base);
}

const bankOf = (address) => (address >> 2) & 31;
const isTcgen05 = (bits) => ((bits >> 46n) & 7n) === 1n;
const spelled = (bits) => "0x" + bits.toString(16).padStart(16, "0");

// Hexadecimal if it says so or has a letter, else decimal. Sixteen plain digits could be either.
function numberIn(text) {
  const digits = text.trim().toLowerCase().replace(/[_']|(u?l{0,2}|u64)[,;]?$/g, "");
  if (/^[1-9][0-9]{15}$/.test(digits)) {
    const readings = [BigInt("0x" + digits), BigInt(digits)].filter((x) => !(x & ~(isTcgen05(x) ? TCGEN05_BITS : WGMMA_BITS)));
    if (readings.length === 1) return readings[0];
    throw new RangeError("That could be hexadecimal or decimal. Write 0x before it.");
  }
  if (/^-?[0-9]{1,20}$/.test(digits) && !/^0[0-9]{15}$/.test(digits)) return BigInt(digits);
  if (/^(0x)?[0-9a-f]{1,20}$/.test(digits)) return BigInt("0x" + digits.replace("0x", ""));
  throw new RangeError("That is no descriptor. Paste a 64-bit number, such as 0x4000004000010040.");
}

// Throws a RangeError that says what is wrong.
function decode(text, forTcgen05 = false) {
  const number = numberIn(text);
  if (number >= 2n ** 64n || number < -(2n ** 63n)) throw new RangeError("That is no descriptor: it has more than 64 bits.");
  const bits = BigInt.asUintN(64, number);
  const field = (low, mask) => Number((bits >> low) & mask);
  const tcgen05 = forTcgen05 || isTcgen05(bits);
  const modeField = field(61n, tcgen05 ? 7n : 6n);
  if (!MODES[modeField]) throw new RangeError(`That is a tcgen05 descriptor, but its swizzle mode ${modeField} does not exist.`);
  const [start, lbo, sbo] = [0n, 16n, 32n].map((low) => CHUNK * field(low, 0x3fffn));
  const stray = bits & ~(tcgen05 ? TCGEN05_BITS : WGMMA_BITS);
  return {
    bits, start, lbo, sbo, tcgen05, mode: MODES[modeField], baseOffset: field(49n, 7n),
    absoluteLbo: tcgen05 && field(52n, 1n) === 1,
    strayBits: range(64).filter((bit) => (stray >> BigInt(bit)) & 1n),
  };
}

// The terms that add up to an element's address before the swizzle. `index` is that of M in A, or of N in B.
function addressTerms(descriptor, major, elementBits, index, k) {
  const { start, mode } = descriptor;
  const [line, byte] = major === "K" ? [index, (k * elementBits) >> 3] : [k, (index * elementBits) >> 3];
  const [acrossLines, alongLine] = major === "MN" && !mode.bits ? ["lbo", "sbo"] : ["sbo", "lbo"];
  const stride = (name, count) => ({ bytes: count * descriptor[name], text: `${count} × ${name.toUpperCase()}` });
  const lines = [
    stride(acrossLines, Math.floor(line / mode.lines)),
    { bytes: (line % mode.lines) * mode.width, text: `${line % mode.lines} × ${mode.width}` },
  ];
  const beyond = (start % MEMORY_ROW) + byte - MEMORY_ROW;
  if (descriptor.absoluteLbo && major === "K" && beyond >= 0)
    return [{ bytes: descriptor.lbo, text: "LBO" }, ...lines, { bytes: beyond, text: String(beyond) }];
  const within = { bytes: byte % mode.width, text: String(byte % mode.width) };
  return [{ bytes: start, text: "start" }, stride(alongLine, Math.floor(byte / mode.width)), ...lines, within];
}

const sumOf = (terms) => terms.reduce((sum, term) => sum + term.bytes, 0);
const underSwizzle = ({ mode, baseOffset }, address) => swizzled(mode, address, mode.id === WIDE ? 0 : baseOffset);

function addressOf(descriptor, major, elementBits, index, k) {
  return underSwizzle(descriptor, sumOf(addressTerms(descriptor, major, elementBits, index, k)));
}
