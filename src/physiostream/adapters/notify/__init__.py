"""This package delivers alerts to the config's subscriptions, at least once each.

The `notifier` sees each live alert inside the engine's transaction, and puts it in the outbox of every subscription
that wants it, or leaves it with `unanswered` until nobody has answered it for long enough. A `delivery` task for each
subscription then empties that outbox, respecting quiet hours. It goes through the engine's own broker, or else through
one of the `senders` (`webhooks`, or `apprise_sender` for mail and chat). For those, `endpoint_delivery` decides when to
try, and `threads` decides which alert to try and which to give up. `status` records how each subscription is doing.

`heartbeat` lets an outside watchdog notice that the engine has stopped. `delivery_check` sends a test alert.
"""

from physiostream.adapters.notify.notifier import Notifier

__all__ = ["Notifier"]
