"""The demo shop's products. Each edition reprices a few products, adds one and removes one."""

from typing import NamedTuple

PRODUCT_COUNT = 24
# Each product is repriced once in this many editions.
_REPRICING_PERIOD = 8

_PRODUCT_TYPES = (
    ("Kettle", "Kitchen", 39),
    ("Desk Lamp", "Office", 54),
    ("Backpack", "Outdoors", 79),
    ("Teapot", "Kitchen", 28),
    ("Notebook", "Office", 12),
    ("Lantern", "Outdoors", 34),
    ("Skillet", "Kitchen", 45),
    ("Fountain Pen", "Office", 62),
    ("Hammock", "Outdoors", 68),
    ("Coffee Grinder", "Kitchen", 89),
    ("Bookend", "Office", 19),
)
_STYLES = ("Alpine", "Harbour", "Meadow", "Ember", "Nordic", "Canyon", "Willow")
_BRANDS = ("Fernwick", "Oakhollow", "Brightmoor", "Tarn & Fell")
_TAGS = ("handmade", "recycled", "bestseller", "gift", "compact")


class Product(NamedTuple):
    number: int
    name: str
    brand: str
    category: str
    tags: tuple[str, ...]
    price: float
    stock: int

    @property
    def sku(self) -> str:
        return f"SKU-{self.number:04d}"

    @property
    def path(self) -> str:
        return f"/product/{self.number}"


def list_products(edition: int) -> list[Product]:
    """Return the products of `edition`, newest first."""
    return [_build_product(number, edition) for number in range(edition + PRODUCT_COUNT, edition, -1)]


def _build_product(number: int, edition: int) -> Product:
    product_type, category, base_price = _PRODUCT_TYPES[number % len(_PRODUCT_TYPES)]
    repricing_count = (edition + number * 3) // _REPRICING_PERIOD
    return Product(
        number=number,
        name=f"{_STYLES[number % len(_STYLES)]} {product_type}",
        brand=_BRANDS[number % len(_BRANDS)],
        category=category,
        tags=(_TAGS[number % len(_TAGS)], _TAGS[(number + 2) % len(_TAGS)])[: 1 + number % 2],
        price=round(base_price + repricing_count * 3 % 7 - 0.01, 2),
        stock=3 + number * 7 % 40,
    )
