"""The admin API for hosts and sources."""

from streams.gateway.context import Gateway
from streams.gateway.http import schemas
from streams.gateway.http.routing import Routes
from streams.gateway.http.schemas import Done, ResultPage, SourceList
from streams.messages import Ban, Unban
from streams.views.hosts import HostView, ListingView

routes = Routes("Hosts")


@routes("GET", "/admin/hosts")
async def list_hosts(gateway: Gateway, params: schemas.HostPaging) -> ResultPage[HostView]:
    """The hosts that are listed, have jobs or are in trouble, with their bans and refusals."""
    asked = {"troubled": params.troubled}
    return await gateway.workers.page(HostView, "hosts", "list", asked, params.limit, params.cursor)


@routes("POST", "/admin/hosts/ban")
async def ban_host(gateway: Gateway, body: schemas.BanOrder) -> Done:
    """Send a host no more requests, for a time or until it is unbanned."""
    await gateway.control.send("hosts", [(body.host, Ban(host=body.host, seconds=body.seconds))])
    return Done()


@routes("POST", "/admin/hosts/unban")
async def unban_host(gateway: Gateway, body: schemas.HostOrder) -> Done:
    """End a host's ban, and forget its refusals."""
    await gateway.control.send("hosts", [(body.host, Unban(host=body.host))])
    return Done()


@routes("GET", "/admin/sources")
async def list_sources(gateway: Gateway) -> SourceList:
    """Each source's stream, with its cursor and lag, and the listings made of it."""
    sources = await gateway.workers.sources()
    return SourceList(items=sources, listings=await gateway.workers.source_listings(sources))


@routes("GET", "/admin/listings")
async def list_listings(gateway: Gateway, params: schemas.Paging) -> ResultPage[ListingView]:
    """Every listing, of sources and of the PDSes that they name."""
    workers = gateway.workers
    return await workers.page(ListingView, "hosts", "listings", {}, params.limit, params.cursor)
