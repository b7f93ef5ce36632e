"""What the words of a column's name say about it. To teach the guesser a word, add it to a list here."""

from __future__ import annotations

import re
from dataclasses import dataclass

from preproc.logs.discovery.patterns import WORD
from preproc.logs.header import is_made_up_index, without_type


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# As a name's last word, these say that its numbers stand for things, not amounts.
_IDS = _words("id ids index uuid guid key hash idx sku asin isbn ean upc no nr")
_CODES = _words(
    "code codes type kind cat category categorical class group level bucket segment cluster version status zip zipcode "
    "postcode postal phone slot gender sex occupation ip os"
)
# These say so too, unless a word of amounts comes before: `hour`, but not `clicks_last_hour`.
_USUALLY_CODES = _words(
    "pos hour weekday dow dayofweek month year session adgroup cate domain keyword zone carrier market destination"
)
_CODE_PREFIXES = _words("id cat categorical sparse c")
_THINGS = _words(
    "user item ad app site device channel campaign creative advertiser publisher placement product movie video song "
    "track artist author article news book job shop store seller merchant brand customer client visitor member account "
    "hotel country region city province state genre tag topic query page model browser"
)
# One of these in a name says that it holds amounts.
_AMOUNTS = _words(
    "num n count counts cnt total sum avg average mean median min max std rate ratio pct percent share prob score "
    "price cost amount bid paid spend spent revenue value fee discount income salary budget balance quantity qty "
    "age duration seconds secs minutes hours days weeks months years ms since length size width height weight "
    "distance temperature latitude longitude lat lon lng views clicks likes visits impressions purchases orders "
    "followers ctr cvr cpc cpm popularity frequency per on numerical dense int integer i"
)
_LISTS = _words("ids list history hist seq sequence tags genres categories keywords items")
_ENGLISH_IDS = re.compile(r".*(bid|paid|valid|grid|oid|brid|liquid|fluid|solid|rapid|humid|acid)|mid|kid")
_TIMES = _words("time timestamp ts date datetime dt day hour at epoch unixtime created tstamp")
_BARE_TIMES = _words("time timestamp ts date datetime tstamp")
_OTHER_TIMES = _words(
    "birth birthday dob signup sign registered registration register join joined release released publish published "
    "expiry expires expiration start end first last prev previous updated modified install upload checkin checkout"
)
# Outcomes, from the likeliest label to the least likely. A name may wrap one in the fillers, as in `is_click`.
_OUTCOMES = (
    _words("label labels"),
    _words("click clicked clicks clk isclick"),
    _words("target y outcome response"),
    _words(
        "buy bought purchase purchased conversion converted convert conv order ordered booking booked trade"
    ),
    _words(
        "install installed attributed cart addtocart like liked finish finished follow forward comment hate"
    ),
)
_FILLERS = _words("is has was did flag bool ind label post add added to on ad")
# What is measured after the click is named by one of these and then by measures: `dwell_seconds`, `conversion_id`.
_AFTER_CLICK = _words("dwell revenue conversion attributed click purchase watch play stay")
_MEASURES = _words("time timestamp ts at date id value amount duration seconds secs sec s ms")
_RATINGS = _words("rating ratings stars overall")
_OWN_RATINGS = _words("user review star my book")  # beside any other word, it is the item's rating


@dataclass(frozen=True)
class Name:
    words: tuple[str, ...]  # in lower case, without numbers; none if the column has no name
    declared_type: str | None = None  # as RecBole's files give it
    is_row_number: bool = False  # such as `Unnamed: 0`, which data frames write

    @classmethod
    def of(cls, name: str | int) -> Name:
        if isinstance(name, int):
            return cls(())
        bare, declared_type = without_type(name)
        words = (word.lower() for word in WORD.findall(bare.replace("IDs", "Ids")))
        parts = tuple(part for word in words for part in _split_off_id(word))
        return cls(parts, declared_type, is_made_up_index(name))

    @property
    def is_id(self) -> bool:
        return self._ends_in(_IDS) or ("id" in self.words and not self._has(_AMOUNTS))

    @property
    def is_code(self) -> bool:
        """Whether its whole numbers stand for things."""
        is_numbered = len(self.words) == 1 and self.words[0] in _CODE_PREFIXES
        is_plain = self.is_id or self._ends_in(_CODES) or is_numbered or self.words[:1] == ("categorical",)
        is_usual = self._ends_in(_THINGS | _USUALLY_CODES) and not self._has(_AMOUNTS)
        return is_plain or is_usual or self.declared_type == "token"

    @property
    def is_amount(self) -> bool:
        return self.declared_type == "float" or (self._has(_AMOUNTS) and not self.is_code)

    @property
    def is_logarithm(self) -> bool:
        return len(self.words) > 1 and self._has(_words("log ln logged"))

    @property
    def is_version(self) -> bool:
        return "version" in self.words or self._ends_in(_words("ver osv"))

    @property
    def is_thing(self) -> bool:
        """Such as `user` and `movieId`, which repeat in a large log even if they do not in a sample."""
        return any(word in _THINGS for word in self.words[-2 if self.is_id else -1 :])

    @property
    def is_list(self) -> bool:
        return self._ends_in(_LISTS) and not self._has(_AMOUNTS)

    @property
    def is_time(self) -> bool:
        return self._has(_TIMES) and not self.is_id

    @property
    def is_bare_time(self) -> bool:
        """Such as `timestamp` and `event_time`, but not `time_on_site`."""
        return self._ends_in(_BARE_TIMES) and set(self.words) <= _BARE_TIMES | _words("event unix log server")

    @property
    def is_other_time(self) -> bool:
        """Such as `signup_date` and `user_created_at`, which are hardly the time of the row's own event."""
        return self._has(_OTHER_TIMES | _THINGS)

    @property
    def is_stamp(self) -> bool:
        """Whether it holds points in time, whatever they look like. `time` may also be a duration."""
        return self.is_bare_time and self._has(_words("timestamp ts tstamp"))

    @property
    def outcome_rank(self) -> int | None:
        """0 for the likeliest name of a label, and None for a name that is no outcome's."""
        core = [word for word in self.words if word not in _FILLERS] or self.words[-1:]
        return next((rank for rank, own in enumerate(_OUTCOMES) if len(core) == 1 and core[0] in own), None)

    @property
    def is_rating(self) -> bool:
        return self._ends_in(_RATINGS) and set(self.words[:-1]) <= _OWN_RATINGS

    @property
    def is_after_click(self) -> bool:
        if len(self.words) <= 1:
            return self._has(_words("dwell revenue"))
        return self.words[0] in _AFTER_CLICK and set(self.words[1:]) <= _MEASURES

    def _has(self, words: frozenset[str]) -> bool:
        return not words.isdisjoint(self.words)

    def _ends_in(self, words: frozenset[str]) -> bool:
        return bool(self.words) and self.words[-1] in words


def _split_off_id(word: str) -> tuple[str, ...]:
    """Take `userid` apart, but not `paid`."""
    stem = word.removesuffix("id")
    is_one_word = word in _IDS or (stem not in _THINGS and _ENGLISH_IDS.fullmatch(word))
    return (word,) if stem == word or is_one_word else (stem, "id")
