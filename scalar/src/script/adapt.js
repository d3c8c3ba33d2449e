// Gives the function that wraps a body, so that it takes and returns only primitives and arrays of them.
(harden) => {
  const { isArray } = Array;
  const same = (value) => value;

  // A number whose digits a JavaScript number cannot hold. It can be shown and returned, but not computed with.
  class Exact {
    #digits;
    constructor(digits) { this.#digits = digits; }
    toString() { return this.#digits; }
    toJSON() { return JSON.rawJSON(this.#digits); }
    valueOf() { throw new RangeError(`a number cannot hold ${this.#digits} exactly; use String(), or declare float8`); }
  }

  // A Date counts milliseconds, and carries the microseconds beyond them in `micros`.
  const toDate = (micros) => {
    if (micros === Infinity || micros === -Infinity) return micros;
    const isLong = typeof micros === 'bigint';
    const rest = (Number(micros % (isLong ? 1000n : 1000)) + 1000) % 1000;
    const date = new Date(isLong ? Number((micros - BigInt(rest)) / 1000n) : (micros - rest) / 1000);
    if (Number.isNaN(date.getTime())) throw new RangeError('a time is too late for a Date');
    return rest ? Object.defineProperty(date, 'micros', { value: rest, writable: true }) : date;
  };
  const fromDate = (date) => {
    if (typeof date === 'string' || date === Infinity || date === -Infinity) return date;
    if (!(date instanceof Date)) throw new TypeError(`a time must be a Date, not a value of type ${typeof date}`);
    if (Number.isNaN(date.getTime())) throw new RangeError('a Date is invalid');
    return BigInt(date.getTime()) * 1000n + BigInt((date.micros ?? 0) % 1000);
  };

  const significant = (digits) => digits.replace(/[eE].*|\D/g, '').replace(/^0+|0+$/g, '');
  const keepDigits = (_, value, { source }) => {
    if (typeof value !== 'number') return value;
    if (/^-?\d+$/.test(source)) return Number.isSafeInteger(value) ? value : BigInt(source);
    return Number.isFinite(value) && significant(String(value)) === significant(source) ? value : new Exact(source);
  };
  const writeDigits = (_, value) => {
    if (typeof value === 'number' && !Number.isFinite(value)) throw new RangeError(`JSON cannot hold ${value}`);
    return typeof value === 'bigint' ? JSON.rawJSON(String(value)) : value;
  };

  const exactAsText = (value) => (value instanceof Exact ? String(value) : value);
  // For each kind of type, the conversions in and out. Neither sees a null.
  const conversions = {
    plain: [same, exactAsText],
    numeric: [(value) => (typeof value === 'string' ? new Exact(value) : value), exactAsText],
    time: [toDate, fromDate],
    json: [
      (text) => JSON.parse(text, /[\d.]{16}|\d[eE]/.test(text) ? keepDigits : undefined),
      (value) => JSON.stringify(value, writeDigits),
    ],
    bytes: [
      (text) => Uint8Array.fromHex(text.slice(2)),
      (value) => (value instanceof Uint8Array ? `\\x${value.toHex()}` : value),
    ],
  };
  const converter = (direction) => (kind) => {
    const convert = conversions[kind.replace('[]', '')][direction];
    const one = convert === same ? same : (value) => (value == null ? null : convert(value));
    return kind.endsWith('[]') ? (value) => (isArray(value) ? Array.from(value, one) : value) : one;
  };

  // State is saved as JSON, in which all but plain values are arrays that start with a tag.
  const save = (value, depth) => {
    if (depth > 64) throw new TypeError('ctx.state contains itself, or is nested too deeply');
    if (typeof value === 'string' || typeof value === 'boolean' || value === null) return value;
    if (typeof value === 'number') {
      if (Object.is(value, -0)) return ['n', '-0'];
      return Number.isFinite(value) ? value : ['n', String(value)];
    }
    if (typeof value === 'bigint') return ['b', String(value)];
    if (value === undefined) return ['u'];
    const saved = [];
    const add = (item) => saved.push(save(item, depth + 1));
    switch (Object.getPrototypeOf(value)) {
      case null:
      case Object.prototype:
        saved.push('o');
        for (const name of Object.keys(value)) saved.push(name, save(value[name], depth + 1));
        return saved;
      case Array.prototype:
      case Set.prototype:
        saved.push(isArray(value) ? 'a' : 's');
        for (const item of value) add(item);
        return saved;
      case Map.prototype:
        saved.push('m');
        for (const entry of value) add(entry);
        return saved;
      case Date.prototype:
        return ['d', String(fromDate(value))];
      case Uint8Array.prototype:
        return ['y', value.toHex()];
      case Exact.prototype:
        return ['x', String(value)];
      default:
        throw new TypeError(`ctx.state cannot keep a ${value.constructor?.name ?? typeof value}`);
    }
  };
  const load = (saved) => {
    if (!isArray(saved)) return saved;
    const tag = saved.shift();
    switch (tag) {
      case 'o': {
        const entries = [];
        for (let index = 0; index < saved.length; index += 2) entries.push([saved[index], load(saved[index + 1])]);
        return Object.fromEntries(entries);
      }
      case 'a': return saved.map(load);
      case 's': return new Set(saved.map(load));
      case 'm': return new Map(saved.map(load));
      case 'n': return Number(saved[0]);
      case 'b': return BigInt(saved[0]);
      case 'd': return toDate(BigInt(saved[0]));
      case 'y': return Uint8Array.fromHex(saved[0]);
      case 'x': return new Exact(saved[0]);
      default: return undefined;
    }
  };

  // SQL folds a column's name to lower case, so `maxPrice` fills `maxprice`.
  const field = (row, name) =>
    Object.hasOwn(row, name) ? name : Object.keys(row).find((key) => key.toLowerCase() === name);
  const rowWriter = (columns, outputs) => (cells, row) => {
    const isRecord = typeof row === 'object' && row !== null && !isArray(row);
    const fields = isRecord ? columns.map((name) => field(row, name)) : [];
    if (fields.some((name) => name !== undefined)) {
      fields.forEach((name, index) => cells.push(name === undefined ? null : outputs[index](row[name])));
    } else if (columns.length === 1) {
      cells.push(outputs[0](row));
    } else if (isArray(row) && row.length === columns.length) {
      outputs.forEach((output, index) => cells.push(output(row[index])));
    } else {
      throw new TypeError(`a row must be an object with some of ${columns.join(', ')}`);
    }
  };
  const record = (names, values) => Object.fromEntries(names.map((name, index) => [name, values[index]]));

  const processor = (body, { row, key }, write) => (...values) => {
    const fields = values.splice(values.length - row.length);
    const keys = values.splice(values.length - key.length);
    const [state, timer, time] = values.splice(-3);
    const { onRow, onTimer } = body(...values) ?? {};
    const cells = [];
    const timers = [];
    const timerName = (name) => {
      if (typeof name !== 'string') throw new TypeError("a timer's name must be a string");
      return name;
    };
    const ctx = {
      state: state ? load(JSON.parse(state)) : {},
      key: record(key, keys),
      time,
      emit(output) { write(cells, output); },
      setTimer(name, at) {
        if (!onTimer) throw new TypeError('it sets a timer, and defines no function onTimer');
        if (!(at instanceof Date)) throw new TypeError("a timer's time must be a Date");
        timers.push(timerName(name), fromDate(at));
      },
      clearTimer(name) { timers.push(timerName(name), null); },
      clear() {
        ctx.state = {};
        timers.push(null, null);
      },
    };
    if (!onRow) throw new TypeError('it defines no function onRow');
    const result = timer === null ? onRow(record(row, fields), ctx) : onTimer(timer, ctx);
    if (typeof (result?.next ?? result?.then) === 'function') {
      throw new TypeError('onRow and onTimer must be plain functions, which call ctx.emit()');
    }
    const saved = JSON.stringify(save(ctx.state ?? {}, 0));
    return [saved === '["o"]' ? '' : saved, cells, timers];
  };

  const collector = (body, write) => (...values) => {
    const cells = [];
    const rows = body(...values);
    let step;
    while (!(step = rows.next()).done) write(cells, step.value);
    if (step.value != null) {
      if (!isArray(step.value)) throw new TypeError('it must yield its rows, or return an array of them');
      for (const row of step.value) write(cells, row);
    }
    return cells;
  };

  harden([Exact]);

  return (body, signature) => {
    // A body that closes its function early could keep variables outside it.
    if (typeof body !== 'function' || Function.prototype.toString.call(body) !== signature.source) {
      throw new SyntaxError('unmatched }');
    }
    const { shape, columns } = signature;
    if (shape === 'value' && [...signature.inputs, ...signature.outputs].every((kind) => kind === 'plain')) return body;
    const inputs = signature.inputs.map(converter(0));
    const outputs = signature.outputs.map(converter(1));
    const write = shape === 'set' ? (cells, value) => cells.push(outputs[0](value)) : rowWriter(columns, outputs);
    let run = (...values) => outputs[0](body(...values));
    if (shape !== 'value') run = shape === 'process' ? processor(body, signature, write) : collector(body, write);
    return (...values) => {
      for (let index = 0; index < values.length; index++) values[index] = inputs[index](values[index]);
      return run(...values);
    };
  };
};
