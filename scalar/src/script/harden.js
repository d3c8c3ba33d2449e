// Takes away all that could make one call differ from the next, and freezes the rest.
// `extras` are further objects that a script can reach.
(extras) => {
  const { defineProperty, getOwnPropertyDescriptor, getPrototypeOf } = Object;
  const replace = (object, name, value) => defineProperty(object, name, { value, writable: true, configurable: true });
  const refuse = (what) => () => {
    throw new TypeError(`${what} is not available, because a replay must give the same result`);
  };

  const kept = /^(Object|Function|Boolean|Number|BigInt|String|Symbol|RegExp|Date|Math|JSON|Reflect|Iterator|(Weak)?(Map|Set)|\w*Error|\w*Array|ArrayBuffer|DataView|DOMException|globalThis|undefined|NaN|Infinity|is(NaN|Finite)|parse(Int|Float)|(de|en)codeURI(Component)?|(un)?escape|atob|btoa)$/;
  const hidden = [Promise];
  for (const name of Object.getOwnPropertyNames(globalThis)) if (!kept.test(name)) delete globalThis[name];
  // The first two are setters, which freezing would not stop.
  delete Error.prepareStackTrace;
  delete Error.stackTraceLimit;
  delete Array.fromAsync;
  replace(Math, 'random', refuse('Math.random()'));

  // Local time is UTC, whatever the machine's zone.
  const NativeDate = Date;
  const dates = Date.prototype;
  const nativeParse = Date.parse;
  const parse = (value) => {
    const text = String(value).trim();
    if (/^[-+]?\d{4,6}(-\d\d){0,2}$/.test(text)) return nativeParse(/^(\d{4}|[-+]\d{6})(-|$)/.test(text) ? text : '');
    if (/(\dZ|GMT|UTC|(:\d\d(\.\d+)? ?|GMT|UTC)[-+]\d\d(:?\d\d)?)$/.test(text)) return nativeParse(text);
    const iso = /^([-+]?\d+-\d\d-\d\d)[T ](\d\d:[\d:.]+)$/.exec(text);
    return nativeParse(iso ? `${iso[1]}T${iso[2]}Z` : `${text} UTC`);
  };
  const UtcDate = function Date(...args) {
    if (!new.target || args.length === 0) refuse('the current time')();
    let time = args.length > 1 ? NativeDate.UTC(...args) : args[0];
    if (typeof time === 'object' && time !== null && !(time instanceof NativeDate)) time = '' + time;
    return Reflect.construct(NativeDate, [typeof time === 'string' ? parse(time) : time], new.target);
  };
  UtcDate.prototype = dates;
  Object.assign(UtcDate, { UTC: NativeDate.UTC, parse, now: refuse('Date.now()') });
  replace(globalThis, 'Date', UtcDate);
  replace(dates, 'constructor', UtcDate);
  for (const name of Object.getOwnPropertyNames(dates)) {
    if (/^[gs]etUTC/.test(name)) replace(dates, name.replace('UTC', ''), dates[name]);
  }
  delete dates.getYear;
  delete dates.setYear;
  replace(dates, 'getTimezoneOffset', () => 0);
  for (const [part, start, end] of [['', 0], ['Date', 0, -13], ['Time', -12]]) {
    const show = function () {
      return Number.isNaN(this.getTime()) ? 'Invalid Date' : this.toUTCString().slice(start, end);
    };
    replace(dates, `to${part}String`, show);
    replace(dates, `toLocale${part}String`, show);
  }

  // The engine counts no steps inside these, though an array with holes may be of any length.
  const uncounted = 'concat copyWithin flat flatMap join reverse shift slice sort splice toLocaleString unshift';
  for (const name of uncounted.split(' ')) {
    const method = Array.prototype[name];
    replace(Array.prototype, name, function (...args) {
      let length = this.length;
      if (name === 'concat') for (const other of args) length += Array.isArray(other) ? other.length : 0;
      for (; length > 64; length -= 64);
      return method.apply(this, args);
    });
  }

  // A frozen prototype would otherwise forbid `counts['constructor'] = 1` and `error.name = 'Mine'`.
  const errors = Object.getOwnPropertyNames(globalThis).filter((name) => name.endsWith('Error'));
  for (const prototype of [Object.prototype, ...errors.map((name) => globalThis[name].prototype)]) {
    for (const name of Object.getOwnPropertyNames(prototype)) {
      const { value, writable } = getOwnPropertyDescriptor(prototype, name);
      if (!writable) continue;
      hidden.push(value);
      defineProperty(prototype, name, {
        get: () => value,
        set(own) {
          defineProperty(this, name, { value: own, writable: true, enumerable: true, configurable: true });
        },
      });
    }
  }

  // Some prototypes have no name, and are reached only from their instances.
  const instances = [
    function* () {}, async function () {}, async function* () {}, [].values(), ''[Symbol.iterator](),
    new Map().keys(), new Set().keys(), ''.matchAll(/ /g), [].values().drop(0), Iterator.from({ next() {} }),
    Iterator.concat?.(), Iterator.zip?.([]), Iterator.zipKeyed?.({}),
  ];
  const reached = new Set([globalThis, ...hidden, ...extras, ...instances]);
  for (const object of reached) {
    if (Object(object) !== object) continue;
    Object.freeze(object);
    reached.add(getPrototypeOf(object));
    for (const name of Reflect.ownKeys(object)) {
      const { value, get, set } = getOwnPropertyDescriptor(object, name);
      if (get || set) reached.add(get).add(set);
      else reached.add(value);
    }
  }
};
